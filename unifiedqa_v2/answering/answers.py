"""An answer, and the choice among those that several parts of a text gave."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from unifiedqa_v2.qa.example import Example

_LEAST_SCORE = 1e-300
# Of two answers that are about as likely, the one that the text holds wins.
_NOT_IN_TEXT = 0.9
_FLAGS = ("cut", "truncated", "unreadable")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    id: str
    # None where the model says that there is no answer.
    answer: str | None
    # The model's raw text.
    generated: str
    # From 0 to 1: how likely the model finds it. docs/answering.md has the details.
    score: float
    choice: int | None = None
    # Of each option in order, or of yes and no.
    probabilities: list[float] | None = None
    # The document, or the place in a list of passages, that it was read from.
    source: str | int | None = None
    # `text[start:end]` is the answer, in the source or else in the context.
    start: int | None = None
    end: int | None = None
    # Whether the model did not see the end of the input.
    cut: bool = False
    # Whether the answer reached the limit on its length before it ended.
    truncated: bool = False
    # Whether there is no answer because the model's vocabulary lacks the text's script.
    unreadable: bool = False
    # The next best answers, where more than one was asked for.
    alternatives: list[Answer] = dataclasses.field(default_factory=list)
    # The row's own columns that were asked to be carried through.
    kept: dict[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        """Without the fields that do not apply."""
        fields = vars(self) | {
            **{flag: getattr(self, flag) or None for flag in _FLAGS},
            "alternatives": [other.to_json() for other in self.alternatives] or None,
        }
        return {key: value for key, value in fields.items() if value is not None or key == "answer"}


class Answerer(Protocol):
    """UnifiedQA, BiDAF or FastQA."""

    def answer_stream(self, questions: Iterable[Example]) -> Iterator[Answer]: ...

    def describe(self) -> str:
        """Where and how it computes."""


def best_supported(
    by_part: Sequence[Sequence[Answer]], best: int, priors: Sequence[float] | None = None
) -> Answer:
    """Takes each part's answers, best first, and the logarithm of how much each part counts.

    Most parts of a long text say nothing on the question, so an answer beats an abstention. With
    priors, each score is scaled by the share of the parts that agree with it.
    """
    firsts = [answers[0] for answers in by_part]
    scores = [first.score * (_NOT_IN_TEXT if first.start is None else 1) for first in firsts]
    weights = np.log(np.maximum(scores, _LEAST_SCORE)) + (priors or 0.0)
    order = sorted(range(len(firsts)), key=lambda n: (firsts[n].answer is None, -weights[n]))
    pool = [firsts[n] for n in order] + [answer for n in order for answer in by_part[n][1:]]
    distinct: dict[object, Answer] = {}
    for answer in pool:
        distinct.setdefault((answer.answer, answer.choice), answer)
    ranked = list(distinct.values())[:best]
    if priors and len(firsts) > 1:
        shares = np.exp(weights - np.logaddexp.reduce(weights))
        ranked = [_shared(answer, by_part, shares) for answer in ranked]
    cut = any(first.cut for first in firsts)
    return dataclasses.replace(ranked[0], cut=cut, alternatives=ranked[1:])


def _shared(answer: Answer, by_part: Sequence[Sequence[Answer]], shares: np.ndarray) -> Answer:
    agree = [any(x.answer == answer.answer for x in answers) for answers in by_part]
    return dataclasses.replace(answer, score=answer.score * min(1.0, float(shares @ agree)))
