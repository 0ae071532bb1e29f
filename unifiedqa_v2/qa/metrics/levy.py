"""The scores of Levy et al. (2017), in which a correct "no answer" counts for nothing."""

import dataclasses
from collections.abc import Sequence

from unifiedqa_v2.qa.example import NO_ANSWER, NO_ANSWER_FOUND
from unifiedqa_v2.qa.metrics.squad import WITHOUT_PUNCTUATION

_IGNORED = frozenset({"the", "a", "an", "and"})


def answer_words(answer: str | None) -> frozenset[str]:
    """What is compared. It is empty for no answer, and the union for an answer of several spans."""
    if answer is None or answer.lower() in (NO_ANSWER.lower(), NO_ANSWER_FOUND.lower()):
        return frozenset()
    return frozenset(answer.lower().translate(WITHOUT_PUNCTUATION).split()) - _IGNORED


@dataclasses.dataclass
class Tally:
    rows: int = 0
    positives: int = 0
    answered: int = 0
    true_positives: int = 0
    true_negatives: int = 0

    def add(self, prediction: str | None, answers: Sequence[str]) -> None:
        """Any of `answers` will do. A row that has none is unlabelled, and is not counted."""
        if not answers:
            return
        said = answer_words(prediction)
        golds = [words for words in map(answer_words, answers) if words]
        self.rows += 1
        self.positives += bool(golds)
        self.answered += bool(said)
        self.true_positives += said in golds
        self.true_negatives += not said and not golds

    def scores(self) -> dict[str, float]:
        """From 0 to 100. Where all rows are negatives, accuracy is the share left unanswered."""
        return {
            "precision": _percent(self.true_positives, self.answered),
            "recall": _percent(self.true_positives, self.positives),
            "f1": _percent(2 * self.true_positives, self.answered + self.positives),
            "accuracy": _percent(self.true_positives + self.true_negatives, self.rows),
        }

    def to_json(self) -> dict[str, float]:
        return self.scores() | dataclasses.asdict(self)


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0
