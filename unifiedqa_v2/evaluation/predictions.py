"""Generates and scores as the paper does: greedily, with long inputs cut."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unifiedqa_v2.datasets.cards import Card
from unifiedqa_v2.inference.unifiedqa import Generated, UnifiedQA
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.metrics import DEFAULT_METRIC, METRICS, answers_for


class Prediction(NamedTuple):
    generated: Generated
    # From 0 to 1. None for an unlabelled example, and where the paper's scorer is no different.
    score: float | None
    paper_score: float | None


def predict(
    model: UnifiedQA, examples: Iterable[Example], card: Card | None
) -> Iterator[Prediction]:
    for generated in model.generate(examples):
        metric = metric_for(generated.example, card)
        paper_metric = card.paper_metric if card else None
        yield Prediction(generated, _score(metric, generated), _score(paper_metric, generated))


def metric_for(example: Example, card: Card | None) -> str:
    """Without a card, as for a user's file, each row's format chooses its metric."""
    return card.metric if card else DEFAULT_METRIC[example.format]


def _score(metric: str | None, generated: Generated) -> float | None:
    example = generated.example
    if not metric or not example.answers:
        return None
    return METRICS[metric](generated.text, answers_for(metric, example.answers), example.options)
