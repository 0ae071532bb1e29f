"""Periodic evaluation: scores and losses on a fixed sample of held-out questions."""

import hashlib
import heapq
import random
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from unifiedqa_v2.answering.tokens import input_tokens
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.evaluation.scorers import LevyScorer, QuestionScorer, Scorer, score_sample
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.runtime import watchdog
from unifiedqa_v2.training.job import Evaluation

_OUR_SCORERS = (QuestionScorer, LevyScorer)


class _Labelled(NamedTuple):
    tokens: list[int]
    target: list[int]


class Validation:
    def __init__(self, held_out: Iterable[tuple[Source, Scorer]], most: int) -> None:
        samples = ((source.name, scorer, _sample(source, most)) for source, scorer in held_out)
        self.samples = [sample for sample in samples if sample[2]]

    @property
    def fingerprint(self) -> str:
        """Empty if nothing is held out."""
        asked = [(x.question, x.answers) for _, _, examples in self.samples for x in examples]
        return hashlib.sha256(ascii(asked).encode()).hexdigest() if asked else ""

    def evaluate(self, model: Any) -> Evaluation:
        scores, losses, firsts = {}, {}, []
        for name, scorer, examples in self.samples:
            watchdog.report(f"evaluating {name}")
            metrics = score_sample(scorer, model, examples)
            firsts += [*metrics.values()][:1]
            if isinstance(scorer, _OUR_SCORERS):
                scores[name] = firsts[-1]
            else:
                scores |= {f"{name}/{metric}": value for metric, value in metrics.items()}
            if isinstance(model, UnifiedQA):
                losses[name] = _loss(model, _labelled(model, scorer, examples))
        return Evaluation(scores, losses, statistics.fmean(firsts or [0.0]))


def _labelled(model: UnifiedQA, scorer: Any, examples: Sequence[Example]) -> list[_Labelled]:
    """As training would read them."""
    if not isinstance(scorer, _OUR_SCORERS):
        return [_Labelled(*scorer.tokens(example)) for example in examples]
    inputs = input_tokens(examples, model.vocabulary, model.template, model.lengths.inputs)
    targets = [model.template.target_text(example, example.answers[0]) for example in examples]
    return [*map(_Labelled, inputs, model.vocabulary.encode(targets), strict=True)]


def _loss(model: UnifiedQA, rows: Sequence[_Labelled]) -> float:
    """The cross-entropy per target token."""
    outputs = [
        *model.engine.run(rows, beams=0, candidates=lambda some, _: [[x.target] for x in some])
    ]
    summed = sum(float(output.log_likelihoods[0]) for output in outputs)
    return -summed / sum(output.candidate_lengths[0] for output in outputs)


def _sample(source: Source, most: int) -> list[Example]:
    """Publishers order questions by passage or topic, so the first ones would not be typical."""
    rng = random.Random(0)
    return heapq.nsmallest(
        most, (x for x in source.examples() if x.answers), lambda _: rng.random()
    )
