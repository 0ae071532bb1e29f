"""The ways to get a task's predictions from a model, and to score them."""

import dataclasses
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from unifiedqa_v2.answering.answers import Answerer
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.datasets.cards import Card
from unifiedqa_v2.qa.example import NO_ANSWER, SPAN_SEPARATOR, Example
from unifiedqa_v2.qa.metrics import METRICS, answers_for, default_metric, levy

# A line of a predictions file. docs/evaluation.md lists its keys.
Prediction = dict[str, Any]


class WholeSet(NamedTuple):
    """An item for each example, and the metrics of any list of items. The first is the score."""

    items: Sequence[Any]
    metrics: Callable[[Sequence[Any]], Mapping[str, float]]


class Scorer(Protocol):
    # The authors' scorer, where it differs.
    @property
    def paper_metric(self) -> str | None: ...

    @property
    def scored_as(self) -> str: ...

    def metric(self, example: Example) -> str:
        """The name under which results are stored, and compared."""

    def predict(self, model: Any, examples: Sequence[Example]) -> Iterator[Prediction]: ...

    def whole_set(self, predictions: Iterable[Prediction]) -> WholeSet | None:
        """None where the task's score is the mean of the predictions' own."""


@dataclasses.dataclass(frozen=True)
class QuestionScorer:
    """Scores an example at a time, by its dataset's metric."""

    # None for a user's file.
    card: Card | None
    # "paper": the raw greedy text, for inputs that are cut. "answer": what `uqa answer` returns.
    scored_as: str

    @classmethod
    def of(cls, card: Card | None, scored_as: str | None = None) -> QuestionScorer:
        return cls(card, scored_as or ("paper" if card else "answer"))

    @property
    def paper_metric(self) -> str | None:
        return self.card.paper_metric if self.card else None

    def metric(self, example: Example) -> str:
        return self.card.metric if self.card else default_metric(example.options)

    def predict(self, model: UnifiedQA, examples: Sequence[Example]) -> Iterator[Prediction]:
        if self.scored_as == "paper":
            for example, text, log_probability, cut in model.generate(examples):
                meant = model.template.meaning(example, text)
                yield self._scored(example, meant, log_probability, cut)
            return
        for example, answer in zip(examples, model.answer_stream(examples), strict=True):
            text = NO_ANSWER if answer.answer is None else answer.answer
            yield self._scored(example, text, None, answer.cut) | {"confidence": answer.score}

    def whole_set(self, predictions: Iterable[Prediction]) -> None:
        return None

    def _scored(
        self, example: Example, text: str, log_probability: float | None, cut: bool
    ) -> Prediction:
        scores = (_score(name, example, text) for name in (self.metric(example), self.paper_metric))
        return prediction(example, text, log_probability, cut, *scores)


class LevyScorer:
    """Relation extraction: what any model answers, with precision, recall and F1 over the set."""

    paper_metric = None
    scored_as = "answer"

    def metric(self, example: Example | None = None) -> str:
        return "levy"

    def predict(self, model: Answerer, examples: Sequence[Example]) -> Iterator[Prediction]:
        """Here `score` is the model's own, as in `uqa answer`, and an abstention is null."""
        for example, answer in zip(examples, model.answer_stream(examples), strict=True):
            keys = ("id", "relation", "question", "answers", "options", "context")
            asked = {key: getattr(example, key) for key in keys}
            yield asked | {"prediction": answer.answer, "score": answer.score, "cut": answer.cut}

    def whole_set(self, predictions: Iterable[Prediction]) -> WholeSet:
        counts = [levy.count(row["prediction"], row["answers"]) for row in predictions]
        # Where no example has an answer, as in the challenge set, only accuracy has a meaning.
        has_answers = any(row.positives for row in counts)
        names = ["f1", "precision", "recall", "accuracy"] if has_answers else ["accuracy"]

        def metrics(some: Sequence[levy.Counts]) -> dict[str, float]:
            scores = levy.total(some).scores()
            return {name: scores[name] for name in names}

        return WholeSet(counts, metrics)


def prediction(
    example: Example,
    text: str,
    log_probability: float | None,
    cut: bool,
    score: float | None = None,
    paper_score: float | None = None,
) -> Prediction:
    answers = [a.split(SPAN_SEPARATOR) if SPAN_SEPARATOR in a else a for a in example.answers]
    return {
        "id": example.id,
        "prediction": text,
        "answers": answers,
        "score": score,
        "paper_score": paper_score,
        "log_probability": log_probability,
        "cut": cut,
        "question": example.question,
        "options": example.options,
        "context": example.context,
    }


def score_sample(scorer: Scorer, model: Any, examples: Sequence[Example]) -> Mapping[str, float]:
    """Each metric, with no interval and nothing stored. The first is the task's score."""
    predictions = list(scorer.predict(model, examples))
    if whole := scorer.whole_set(predictions):
        return whole.metrics(whole.items)
    return {"score": 100 * statistics.fmean(row["score"] for row in predictions)}


def _score(metric: str | None, example: Example, text: str) -> float | None:
    if not metric or not example.answers:
        return None
    return METRICS[metric](text, answers_for(metric, example.answers), example.options)
