"""Exact match and token F1 as SQuAD 1.1 and SQuAD 2 define them."""

import re
import string
from collections.abc import Sequence

from unifiedqa_v2.qa.matching import token_f1

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def words(text: str) -> list[str]:
    """The text's words, lower-cased, without ASCII punctuation and articles."""
    return _ARTICLE.sub(" ", text.lower().translate(WITHOUT_PUNCTUATION)).split()


def exact_match(prediction: str, golds: Sequence[str]) -> float:
    return float(words(prediction) in map(words, golds))


def f1(prediction: str, golds: Sequence[str]) -> float:
    predicted = words(prediction)
    return max(token_f1(predicted, words(gold)) for gold in golds)


def f1_or_both_empty(prediction: str, golds: Sequence[str]) -> float:
    """F1, except that two texts without words agree, where SQuAD 1.1 gives them 0."""
    return f1(prediction, golds) if words(prediction) else exact_match(prediction, golds)


def with_words(golds: Sequence[str]) -> Sequence[str]:
    """Leaves out a stray gold such as "the", which an empty prediction would otherwise match."""
    return [gold for gold in golds if words(gold)] or golds


def v2_exact_match(prediction: str, golds: Sequence[str]) -> float:
    return exact_match(prediction, with_words(golds))


def v2_f1(prediction: str, golds: Sequence[str]) -> float:
    return f1_or_both_empty(prediction, with_words(golds))


def v2_exact_match_paper(prediction: str, golds: Sequence[str]) -> float:
    return exact_match(*_emptied_by_substring(prediction, golds))


def v2_f1_paper(prediction: str, golds: Sequence[str]) -> float:
    return f1_or_both_empty(*_emptied_by_substring(prediction, golds))


def _emptied_by_substring(prediction: str, golds: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The authors take any text that contains "no answer" for an abstention."""
    return (
        "" if "no answer" in prediction.lower() else prediction,
        [""] if any("no answer" in gold.lower() for gold in golds) else golds,
    )
