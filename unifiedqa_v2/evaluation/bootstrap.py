"""Means with percentile bootstrap intervals, in memory that does not grow with the examples."""

import collections
import dataclasses
import statistics
import zlib
from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)
_RESAMPLES_AT_ONCE = 100
# Bounds the number of distinct values. The mean itself is not rounded.
_DECIMALS = 4


@dataclasses.dataclass(frozen=True)
class Estimate:
    """In points, from 0 to 100, with the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Tally:
    """Counts how often each score occurs. Resampling examples is a multinomial draw over those."""

    def __init__(self, name: str) -> None:
        # Each dataset has draws of its own, or the errors of an average would move together.
        self._seed = zlib.crc32(name.encode(errors="replace"))
        self._counts: collections.Counter[float] = collections.Counter()
        self._sum = 0.0
        self.count = 0

    def add(self, score: float | None) -> None:
        if score is not None:
            self._counts[round(score, _DECIMALS)] += 1
            self._sum += score
            self.count += 1

    @property
    def mean(self) -> float:
        return 100 * self._sum / self.count

    def estimate(self) -> Estimate | None:
        return average([self]) if self.count else None

    def resampled_means(self) -> np.ndarray:
        values, counts = np.array(sorted(self._counts.items())).T
        shares = counts / self.count
        rng = np.random.default_rng(self._seed)
        sums = [
            rng.multinomial(self.count, shares, _RESAMPLES_AT_ONCE) @ (values - shares @ values)
            for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
        ]
        return self.mean + 100 * np.concatenate(sums) / self.count


def average(tallies: Sequence[Tally]) -> Estimate:
    """Every dataset counts alike, and is resampled on its own."""
    means = np.mean([tally.resampled_means() for tally in tallies], axis=0)
    value = statistics.fmean(tally.mean for tally in tallies)
    # Rounding takes off floating-point dust, which would make a tie a win. Adding 0 clears -0.
    return Estimate(*(round(float(x), 9) + 0 for x in (value, *np.percentile(means, _PERCENTILES))))
