"""Percentile bootstrap intervals, for means over examples and for metrics of a whole set.

Questions on one passage tend to be right or wrong together, so a resample draws whole passages.
A question without a passage is drawn alone.
"""

import collections
import dataclasses
import hashlib
import math
import statistics
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
# A metric of a whole set is worked out afresh on each resample, so these are fewer and smaller.
WHOLE_SET_RESAMPLES = 400
_LARGEST_RESAMPLE = 1000
# Below this many passages, a percentile interval is too narrow.
FEW_PASSAGES = 30
NO_PASSAGE = 0
_PERCENTILES = (2.5, 97.5)
_RESAMPLES_AT_ONCE = 20
# Bounds the number of distinct values. The mean itself is not rounded.
_DECIMALS = 4


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A score with the ends of its 95% interval, which it lacks if resamples cannot be scored."""

    value: float
    low: float | None
    high: float | None


class Resampled(NamedTuple):
    """A score on the examples, and on each resample of them."""

    value: float
    draws: Sequence[float] | np.ndarray

    def estimate(self) -> Estimate:
        if not len(self.draws):
            return Estimate(_rounded(self.value), None, None)
        return Estimate(*map(_rounded, (self.value, *np.percentile(self.draws, _PERCENTILES))))


def passage_key(context: str) -> int:
    """A hash, as passages may be long."""
    if not context.strip():
        return NO_PASSAGE
    return int.from_bytes(hashlib.sha256(context.encode(errors="replace")).digest()[:8])


def count_passages(keys: Sequence[int]) -> int:
    return len(set(keys) - {NO_PASSAGE}) + keys.count(NO_PASSAGE)


class Passages[Item]:
    """Items in the groups that are resampled together, in order of first appearance."""

    def __init__(self) -> None:
        self.groups: list[list[Item]] = []
        self._by_key: dict[int, list[Item]] = {}

    def add(self, item: Item, passage: int) -> None:
        if passage in self._by_key:
            self._by_key[passage].append(item)
            return
        self.groups.append([item])
        if passage != NO_PASSAGE:
            self._by_key[passage] = self.groups[-1]

    @property
    def is_one_shared(self) -> bool:
        """Every resample would then be the same, and the interval would claim certainty."""
        return len(self.groups) == 1 and len(self.groups[0]) > 1


class MeanScore:
    """The mean over examples, so a passage counts for as many questions as it has."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.passages = Passages[float]()
        self.count = 0

    def add(self, score: float | None, passage: int = NO_PASSAGE) -> None:
        if score is not None:
            self.passages.add(score, passage)
            self.count += 1

    def estimate(self) -> Estimate | None:
        return self.resampled().estimate() if self.count else None

    def resampled(self) -> Resampled:
        """In points, from 0 to 100.

        Passages of the same total and size are alike, so one multinomial draw resamples them all.
        """
        groups, rng = self.passages.groups, _rng(self._name)
        mean = 100 * sum(map(sum, groups)) / self.count
        if self.passages.is_one_shared:
            return Resampled(mean, [])
        kinds = collections.Counter((round(sum(x), _DECIMALS), len(x)) for x in groups)
        totals, sizes, counts = np.array([(*kind, n) for kind, n in sorted(kinds.items())]).T
        excess, errors = totals - sizes * (counts @ totals) / self.count, []
        for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE):
            drawn = rng.multinomial(len(groups), counts / len(groups), _RESAMPLES_AT_ONCE)
            errors.append((drawn @ excess) / (drawn @ sizes))
        return Resampled(mean, mean + 100 * np.concatenate(errors))


def resample_whole_set[Item](
    name: str,
    items: Sequence[Item],
    metrics: Callable[[Sequence[Item]], Mapping[str, float]],
    keys: Iterable[int],
) -> dict[str, Resampled]:
    """`keys` has each item's passage. The resamples depend on those and the task's name alone, so
    the resamples of two models are paired.

    A large set gets the m-out-of-n bootstrap: smaller resamples, whose spread is scaled down.
    """
    values, passages = metrics(items), Passages[Item]()
    for item, passage in zip(items, keys, strict=True):
        passages.add(item, passage)
    groups = passages.groups
    without_interval = {key: Resampled(value, []) for key, value in values.items()}
    if passages.is_one_shared:
        return without_interval
    size = min(len(groups), max(FEW_PASSAGES, _LARGEST_RESAMPLE * len(groups) // len(items)))
    resamples = _rng(name).integers(len(groups), size=(WHOLE_SET_RESAMPLES, size)).tolist()
    try:
        scored = [metrics([item for n in drawn for item in groups[n]]) for drawn in resamples]
    # Another project's metric may refuse repeated or missing examples, in any way.
    except Exception:
        return without_interval
    results = {}
    for key, value in values.items():
        draws = np.array([scores.get(key, math.nan) for scores in scored])
        if size < len(groups):
            draws = value + (draws - draws.mean()) * math.sqrt(size / len(groups))
        results[key] = Resampled(value, draws.tolist() if np.isfinite(draws).all() else [])
    return results


def average(scores: Sequence[Resampled]) -> Resampled:
    """Every score counts alike, resample by resample."""
    value = statistics.fmean(score.value for score in scores)
    if not all(len(score.draws) for score in scores):
        return Resampled(value, [])
    return Resampled(value, np.mean([np.resize(x.draws, RESAMPLES) for x in scores], axis=0))


def _rng(name: str) -> np.random.Generator:
    """Each dataset has draws of its own, or the errors of an average would move together."""
    return np.random.default_rng(zlib.crc32(name.encode(errors="replace")))


def _rounded(number: float) -> float:
    """Without floating-point dust, which would make a tie a win. Adding 0 clears -0."""
    return round(float(number), 9) + 0
