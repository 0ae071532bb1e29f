"""From what the model generated, and how likely it finds each option, to an Answer."""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from unifiedqa_v2.qa.encoding import option_label
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.qa.matching import UNKNOWN_MARK
from unifiedqa_v2.qa.spans import SpanFinder, without_unknown_marks
from unifiedqa_v2.qa.templates import Template

_YES_NO = ("yes", "no")
# A model that copies the start of a context may bring the separator before it along.
_SEPARATOR = re.compile(rf"^{UNKNOWN_MARK} ?n(?= |$)")
_LABEL = re.compile(r"([(\[]?)([a-z]{1,2})([)\].]{0,2})((?<=[)\]]) .+)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    id: str
    # None where the model says that there is no answer.
    answer: str | None
    # The model's raw text.
    generated: str
    # From 0 to 1: the probability of the chosen option, or else of the generated text.
    score: float
    choice: int | None = None
    # Of each option in order, or of yes and no.
    probabilities: list[float] | None = None
    # `context[start:end]` is the answer.
    start: int | None = None
    end: int | None = None
    # Whether the model did not see the end of the input.
    cut: bool = False
    # The next best answers, where more than one was asked for.
    alternatives: list["Answer"] = dataclasses.field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Without the fields that do not apply."""
        fields = vars(self) | {
            "cut": self.cut or None,
            "alternatives": [other.to_json() for other in self.alternatives] or None,
        }
        return {key: value for key, value in fields.items() if value is not None or key == "answer"}


class Answerer(Protocol):
    """UnifiedQA, BiDAF or FastQA."""

    def answer_stream(self, questions: Iterable[Example]) -> Iterator[Answer]: ...

    def describe(self) -> str:
        """Where and how it computes."""


def candidates(example: Example, generated: str, template: Template) -> Sequence[str]:
    """The texts whose likelihoods decide the answer. None for an open question."""
    if not example.options:
        said = generated.lower().rstrip(".")
        if example.format != Format.YES_NO and said not in _YES_NO:
            return ()
        return [word.title() for word in _YES_NO] if generated.istitle() else _YES_NO
    texts = [template.target_text(option) for option in example.options]
    labels = [option_label(index) for index in range(len(texts))]
    label = _LABEL.fullmatch(generated)
    if label and label[2].lower() in labels and generated.lower() not in texts:
        # A model that answers "(d)" spends its probability on labels, in that style.
        styled = [label[1] + (x.upper() if label[2].isupper() else x) + label[3] for x in labels]
        return [" ".join(pair) for pair in zip(styled, texts, strict=True)] if label[4] else styled
    return texts


def choose(example: Example, generated: str, log_likelihoods: np.ndarray) -> list[Answer]:
    """An answer for each option, or for yes and no, likeliest first."""
    probabilities = np.exp(log_likelihoods - np.logaddexp.reduce(log_likelihoods)).tolist()
    return [
        Answer(
            id=example.id,
            answer=(example.options or _YES_NO)[index],
            generated=generated,
            score=probabilities[index],
            choice=index if example.options else None,
            probabilities=probabilities,
        )
        for index in np.argsort(-log_likelihoods, kind="stable").tolist()
    ]


def extract(
    example: Example,
    generated: str,
    log_probability: float,
    template: Template,
    finder: SpanFinder,
    offset: int,
) -> Answer:
    """The answer as the user's own text spells it. This context starts at `offset` in theirs."""
    answer = Answer(
        id=example.id, answer=None, generated=generated, score=math.exp(log_probability)
    )
    if template.is_abstention(generated):
        return answer
    bare = _SEPARATOR.sub("", generated)
    for spelling in dict.fromkeys([generated, bare]):
        if span := finder.find(spelling, example.context):
            start, end = span
            text = example.context[start:end]
            return dataclasses.replace(answer, answer=text, start=offset + start, end=offset + end)
    asked = f"{example.question}\n{example.title}"
    if span := finder.find(bare, asked):
        return dataclasses.replace(answer, answer=asked[slice(*span)])
    return dataclasses.replace(answer, answer=without_unknown_marks(bare) or None)


def best_supported(by_window: Sequence[Sequence[Answer]], best: int) -> Answer:
    """Takes each window's answers, best first.

    Most windows of a long text say nothing on the question, so an answer beats an abstention,
    and one that the text holds beats one that it does not.
    """
    ranked = sorted(
        by_window,
        key=lambda answers: (
            answers[0].answer is None,
            answers[0].start is None,
            -answers[0].score,
        ),
    )
    pool = ranked[0]
    if pool[0].probabilities is None:
        pool = [answers[0] for answers in ranked] + [a for answers in ranked for a in answers[1:]]
    distinct: dict[object, Answer] = {}
    for answer in pool:
        distinct.setdefault((answer.answer, answer.choice), answer)
    first, *others = list(distinct.values())[:best]
    cut = any(answers[0].cut for answers in by_window)
    return dataclasses.replace(first, cut=cut, alternatives=others)
