"""The scores of Levy et al. (2017), in which a correct "no answer" counts for nothing."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unifiedqa_v2.qa.example import NO_ANSWER, NO_ANSWER_FOUND
from unifiedqa_v2.qa.metrics.squad import WITHOUT_PUNCTUATION

_IGNORED = frozenset({"the", "a", "an", "and"})


def answer_words(answer: str | None) -> frozenset[str]:
    """What is compared. It is empty for no answer, and the union for an answer of several spans."""
    if answer is None or answer.lower() in (NO_ANSWER.lower(), NO_ANSWER_FOUND.lower()):
        return frozenset()
    return frozenset(answer.lower().translate(WITHOUT_PUNCTUATION).split()) - _IGNORED


class Counts(NamedTuple):
    rows: int = 0
    positives: int = 0
    answered: int = 0
    true_positives: int = 0
    true_negatives: int = 0

    def scores(self) -> dict[str, float]:
        """From 0 to 100. Where all rows are negatives, accuracy is the share left unanswered."""
        return {
            "precision": _percent(self.true_positives, self.answered),
            "recall": _percent(self.true_positives, self.positives),
            "f1": _percent(2 * self.true_positives, self.answered + self.positives),
            "accuracy": _percent(self.true_positives + self.true_negatives, self.rows),
        }

    def to_json(self) -> dict[str, float]:
        return self.scores() | self._asdict()


# There are few kinds of row, so millions of them take no more memory than their list.
_one_of_a_kind = functools.cache(Counts)


def count(prediction: str | None, answers: Sequence[str]) -> Counts:
    """Of one row. Any of `answers` will do. A row that has none is unlabelled, and not counted."""
    if not answers:
        return Counts()
    said, golds = answer_words(prediction), [words for words in map(answer_words, answers) if words]
    facts = (True, bool(golds), bool(said), said in golds, not said and not golds)
    return _one_of_a_kind(*map(int, facts))


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0
