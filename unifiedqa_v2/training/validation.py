"""Periodic evaluation: scores on a fixed sample of held-out questions."""

import heapq
import random
import statistics
from collections.abc import Sequence

from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.evaluation.predictions import predict
from unifiedqa_v2.inference.unifiedqa import UnifiedQA
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.runtime import watchdog


class Validation:
    def __init__(self, sources: Sequence[Source], most: int) -> None:
        samples = ((source, _sample(source, most)) for source in sources)
        self.samples = [(source, examples) for source, examples in samples if examples]

    def scores(self, model: UnifiedQA) -> dict[str, float]:
        """Each task's own metric, from 0 to 100."""
        scores = {}
        for source, examples in self.samples:
            watchdog.report(f"evaluating {source.name}")
            predictions = predict(model, examples, source.card)
            scores[source.name] = 100 * statistics.fmean(p.score or 0.0 for p in predictions)
        return scores


def _sample(source: Source, most: int) -> list[Example]:
    """Publishers order questions by passage or topic, so the first ones would not be typical."""
    rng = random.Random(0)
    return heapq.nsmallest(
        most, (x for x in source.examples() if x.answers), lambda _: rng.random()
    )
