"""The words by which a question is matched to a text."""

import functools
import unicodedata

import tantivy

# Rare in statements, so BM25 would take them for the most telling words of a question.
_ASKING = (
    "what which who whom whose when where why how many much do does did has have had were been"
)


@functools.cache
def analyzer() -> tantivy.TextAnalyzer:
    return (
        tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
        .filter(tantivy.Filter.lowercase())
        .filter(tantivy.Filter.ascii_fold())
        .filter(tantivy.Filter.stopword("english"))
        .filter(tantivy.Filter.custom_stopword(_ASKING.split()))
        .filter(tantivy.Filter.stemmer("english"))
        .build()
    )


def composed(text: str) -> str:
    """The analyzer would split a word at an accent that is a character of its own."""
    return unicodedata.normalize("NFC", text)


def terms(text: str) -> list[str]:
    """Stems, without case, accents and the commonest words."""
    return analyzer().analyze(composed(text))
