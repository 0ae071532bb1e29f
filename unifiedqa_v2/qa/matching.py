"""What generated text means: an abstention, or one of the options."""

import collections
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence

from unifiedqa_v2.qa.encoding import option_label

# How SentencePiece decodes a run of characters that the vocabulary lacks.
UNKNOWN_MARK = "\u2047"

# T5 has no `<`, so `<no answer>` comes back with the mark or with nothing. Flan says unanswerable.
_ABSTENTION = re.compile(rf"(?:(?:<|{UNKNOWN_MARK}|<unk>) ?)?no answer(?: ?>)?\.?|unanswerable\.?")
_LABEL = re.compile(r"[(\[]?([a-z]{1,3})[)\]][.:]?(?: (.+))?")
_MAYBE_UNKNOWN = re.compile(r"(?:[^ -~]|[<\\^{}~`])+")
# A number keeps its sign and its decimal point, so that -5 is not 5 and 1.5 is not 15.
_WORD = re.compile(r"(?<![\w.])-?\.?\d+(?:[.,]\d+)*|[^\W_]+")
_ARTICLES = frozenset({"a", "an", "the"})

# Token F1 that a loose match must pass: where one text's words are all in the other, and otherwise.
_CONTAINED_F1 = 0.5
_NEAR_COPY_F1 = 0.75


def is_abstention(generated: str) -> bool:
    """Whether the whole text says that there is no answer. "She gave no answer" does not."""
    return _ABSTENTION.fullmatch(" ".join(generated.lower().split())) is not None


def select_option(generated: str, options: Sequence[str]) -> int | None:
    """The index of the option that the text names, or None if it names none or several."""
    for find in (_by_text, _by_label, _by_words):
        if found := find(generated, options):
            # An option that is listed twice is still one answer.
            return found[0] if len({options[index].strip() for index in found}) == 1 else None
    return None


def token_f1(predicted: Sequence[str], gold: Sequence[str]) -> float:
    """The harmonic mean of precision and recall over two bags of words."""
    shared = (collections.Counter(predicted) & collections.Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0


def _by_text(generated: str, options: Sequence[str]) -> list[int]:
    """The options that equal the text, allowing for what encoding and decoding do to it."""
    spellings: list[Callable[[str], str]] = [str.strip, _folded]
    if UNKNOWN_MARK in generated:
        spellings.append(_known_characters)
    for spell in spellings:
        if found := _equal(spell, generated, options):
            return found
    return []


def _by_label(generated: str, options: Sequence[str]) -> list[int]:
    text = _folded(generated)
    if labelled := _LABEL.fullmatch(text):
        label, rest = labelled.groups("")
    else:
        label, rest = text.removesuffix("."), ""
        # A bare "c" may as well be short for "vitamin C".
        if len(label) != 1 or any(label in _words(option) for option in options):
            return []
    found = [index for index in range(len(options)) if option_label(index) == label]
    # "(a) text" names two options if the text is that of another.
    return found and found + _by_text(rest, options)


def _by_words(generated: str, options: Sequence[str]) -> list[int]:
    """The options that share most of their words with the text."""
    if found := _equal(_words, generated, options):
        return found
    words = _words(generated)
    likeness = [_likeness(words, _words(option)) for option in options]
    best = max(likeness, default=0.0)
    return [index for index, value in enumerate(likeness) if value == best > 0]


def _likeness(generated: Sequence[str], option: Sequence[str]) -> float:
    f1 = token_f1(generated, option)
    contained = set(generated) <= set(option) or set(option) <= set(generated)
    return f1 if f1 > (_CONTAINED_F1 if contained else _NEAR_COPY_F1) else 0.0


def _equal(spell: Callable[[str], Hashable], generated: str, options: Sequence[str]) -> list[int]:
    wanted = spell(generated)
    return [index for index, option in enumerate(options) if wanted and spell(option) == wanted]


def _folded(text: str) -> str:
    # SentencePiece applies NFKC, which would also turn its own mark into two question marks.
    parts = (unicodedata.normalize("NFKC", part) for part in text.split(UNKNOWN_MARK))
    return " ".join(UNKNOWN_MARK.join(parts).lower().replace("'", "").split())


def _known_characters(text: str) -> str:
    return _MAYBE_UNKNOWN.sub(UNKNOWN_MARK, _folded(text).replace(" ", ""))


def _words(text: str) -> tuple[str, ...]:
    words = _WORD.findall(_folded(text))
    return tuple(word.replace(",", "") for word in words if word not in _ARTICLES)
