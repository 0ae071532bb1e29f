"""Percentile bootstrap intervals, for means over examples and for metrics of a whole set."""

import collections
import dataclasses
import math
import statistics
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

RESAMPLES = 2000
# A metric of a whole set is worked out afresh on each resample, so these are fewer and smaller.
WHOLE_SET_RESAMPLES = 400
_LARGEST_RESAMPLE = 1000
_PERCENTILES = (2.5, 97.5)
_RESAMPLES_AT_ONCE = 100
# Bounds the number of distinct values. The mean itself is not rounded.
_DECIMALS = 4

_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A score with the ends of its 95% interval, which it lacks if resamples cannot be scored."""

    value: float
    low: float | None
    high: float | None


class Resampled(NamedTuple):
    """A score on the examples, and on each resample of them."""

    value: float
    draws: Sequence[float]

    def estimate(self) -> Estimate:
        return average([self])


class MeanScore:
    """Counts how often each score occurs, so memory does not grow with the examples.

    Resampling examples is then a multinomial draw over those counts.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._counts: collections.Counter[float] = collections.Counter()
        self._sum = 0.0
        self.count = 0

    def add(self, score: float | None) -> None:
        if score is not None:
            self._counts[round(score, _DECIMALS)] += 1
            self._sum += score
            self.count += 1

    def estimate(self) -> Estimate | None:
        return self.resampled().estimate() if self.count else None

    def resampled(self) -> Resampled:
        """In points, from 0 to 100."""
        values, counts = np.array(sorted(self._counts.items())).T
        shares, rng, mean = counts / self.count, _rng(self._name), 100 * self._sum / self.count
        sums = [
            rng.multinomial(self.count, shares, _RESAMPLES_AT_ONCE) @ (values - shares @ values)
            for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
        ]
        return Resampled(mean, mean + 100 * np.concatenate(sums) / self.count)


def resample_whole_set(
    name: str, items: Sequence[_Item], metrics: Callable[[Sequence[_Item]], Mapping[str, float]]
) -> dict[str, Resampled]:
    """The resamples depend on the task's name and size alone, so those of two models are paired.

    A large set gets the m-out-of-n bootstrap: smaller resamples, whose spread is scaled down.
    """
    values, size = metrics(items), min(len(items), _LARGEST_RESAMPLE)
    resamples = _rng(name).integers(len(items), size=(WHOLE_SET_RESAMPLES, size)).tolist()
    try:
        scored = [metrics([items[index] for index in resample]) for resample in resamples]
    # Another project's metric may refuse repeated or missing examples, in any way.
    except Exception:
        return {key: Resampled(value, []) for key, value in values.items()}
    results = {}
    for key, value in values.items():
        draws = np.array([scores.get(key, math.nan) for scores in scored])
        if size < len(items):
            draws = value + (draws - draws.mean()) * math.sqrt(size / len(items))
        results[key] = Resampled(value, draws.tolist() if np.isfinite(draws).all() else [])
    return results


def average(scores: Sequence[Resampled]) -> Estimate:
    """Every dataset counts alike, and is resampled on its own."""
    value = statistics.fmean(score.value for score in scores)
    if not all(len(score.draws) for score in scores):
        return Estimate(_rounded(value), None, None)
    means = np.mean([np.resize(score.draws, RESAMPLES) for score in scores], axis=0)
    return Estimate(*map(_rounded, (value, *np.percentile(means, _PERCENTILES))))


def _rng(name: str) -> np.random.Generator:
    """Each dataset has draws of its own, or the errors of an average would move together."""
    return np.random.default_rng(zlib.crc32(name.encode(errors="replace")))


def _rounded(number: float) -> float:
    """Without floating-point dust, which would make a tie a win. Adding 0 clears -0."""
    return round(float(number), 9) + 0
