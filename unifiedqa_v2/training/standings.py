"""A run's held-out scores so far: which step is the best, and whether to stop early."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from unifiedqa_v2.storage.run_folder import Best


class Standing(NamedTuple):
    step: int
    # Means over the tasks.
    score: float
    loss: float

    def rank(self) -> tuple[float, float]:
        """A small sample often gives equal scores, and then the loss decides."""
        return (-math.inf if math.isnan(self.score) else self.score), -self.loss


def best_of(standings: Sequence[Standing], among: Collection[int] | None = None) -> Standing | None:
    eligible = (x for x in standings if among is None or x.step in among)
    return max(eligible, key=Standing.rank, default=None)


def evaluations_since_best(standings: Sequence[Standing]) -> int:
    """Step 0 does not count, as fine-tuning may well dip below it at first."""
    best = best_of([x for x in standings if x.step])
    return sum(x.step > best.step for x in standings) if best else 0


def without_lost(standings: Sequence[Standing], saved: Collection[int]) -> list[Standing]:
    """A best step whose checkpoint is gone must not keep a later one from being saved."""
    best = best_of(standings, saved)
    return [x for x in standings if best and x.rank() <= best.rank()]


def to_name(standings: Sequence[Standing], saved: Sequence[int], fall_back: bool) -> Best | None:
    """What `RUN/best` is to say."""
    if not (best := best_of(standings, saved)):
        return None
    first, last = standings[0], standings[-1]
    got_worse = first.step == 0 and last.step == saved[-1] and last.score < first.score
    return Best(best.step, last.step if fall_back and got_worse else None)
