"""The endless stream of packed rows: shuffled, mixed, and packed on lengths alone.

Examples are drawn a buffer at a time, and each buffer is packed by itself. So every host works
out the same rows, none is dropped, and three numbers say where a run stands.
"""

import bisect
import functools
import heapq
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import grain
import numpy as np

from unifiedqa_v2.model.packing import CHUNK_LENGTH, best_fit
from unifiedqa_v2.training.option_order import ShuffledOptions
from unifiedqa_v2.training.shuffling import ShuffledPasses
from unifiedqa_v2.training.token_cache import TokenCache

_BUFFER_EXAMPLES = 4096
_BALANCED_ROWS = 1024


class Segment(NamedTuple):
    """The tokens of one example in a row."""

    inputs: np.ndarray
    targets: np.ndarray
    # Its cache's place among the stream's.
    task: int = 0


PackedRow = list[Segment]


class Position(NamedTuple):
    """Where the current group of steps starts, and how many of its steps were taken."""

    buffer: int = 0
    row: int = 0
    taken: int = 0


class RowStream:
    def __init__(
        self,
        caches: Sequence[TokenCache],
        rates: Sequence[float],
        *,
        rows: int,
        length: int,
        seed: int,
        options: Sequence[ShuffledOptions | None] = (),
    ) -> None:
        self.caches = caches
        self.options = options or [None] * len(caches)
        self.rows = rows
        self.length = length
        self.seed = seed
        # No longer than the data, so that a small dataset is not packed with copies of itself.
        self.buffer_size = min(_BUFFER_EXAMPLES, sum(map(len, caches)))
        seeds = np.random.SeedSequence(seed).generate_state(len(caches)).tolist()
        # Examples are numbered through all the caches.
        self.firsts = [0, *itertools.accumulate(map(len, caches[:-1]))]
        tasks = map(ShuffledPasses, map(len, caches), seeds, self.firsts, strict=True)
        self.drawn: Any = grain.MapDataset.mix([*tasks], rates)
        self.buffer = functools.lru_cache(maxsize=2)(self._pack_buffer)
        self.group_steps = max(1, min(_BALANCED_ROWS, len(self.buffer(0))) // rows)

    def steps(self, start: Position) -> Iterator[tuple[list[PackedRow], Position]]:
        """The rows of each step from `start` on, and the position after them."""
        while True:
            group, following = self._group(start)
            # Steps with equal numbers of targets leave the least padding in the decoder.
            steps, _ = balance([chunks_needed(row) for row in group], self.group_steps, self.rows)
            order = np.random.default_rng([self.seed, start.buffer, start.row]).permutation(
                len(steps)
            )
            for taken in range(start.taken, len(steps)):
                yield [group[row] for row in steps[order[taken]]], start._replace(taken=taken + 1)
            start = following

    def _group(self, start: Position) -> tuple[list[PackedRow], Position]:
        buffer, row, _ = start
        group: list[PackedRow] = []
        while missing := self.group_steps * self.rows - len(group):
            part = self.buffer(buffer)[row : row + missing]
            group += part
            buffer, row = (buffer, row + len(part)) if part else (buffer + 1, 0)
        return group, Position(buffer, row)

    def _pack_buffer(self, buffer: int) -> list[PackedRow]:
        rng = np.random.default_rng([self.seed, buffer])
        drawn = buffer * self.buffer_size + rng.permutation(self.buffer_size)
        # Its own generator, so that shuffling options leaves the order of examples as it is.
        of_options = random.Random(f"{self.seed} {buffer}")
        examples = [self._segment(place, of_options) for place in drawn.tolist()]
        rows = best_fit(np.array([len(x.inputs) for x in examples]), lambda _: self.length)
        rng.shuffle(rows)
        return [[examples[index] for index in row] for row in rows]

    def _segment(self, place: int, rng: random.Random) -> Segment:
        task = bisect.bisect(self.firsts, number := self.drawn[place]) - 1
        index = number - self.firsts[task]
        tokens = self.caches[task][index]
        if options := self.options[task]:
            tokens = options.shuffle(index, *tokens, rng)
        return Segment(*tokens, task)


def chunks_needed(row: PackedRow, chunk_length: int = CHUNK_LENGTH) -> int:
    return -(-sum(len(segment.targets) for segment in row) // chunk_length)


def balance(needs: Sequence[int], groups: int, size: int) -> tuple[list[list[int]], int]:
    """Splits indices into groups of `size` with near-equal total needs, and gives the largest."""
    members: list[list[int]] = [[] for _ in range(groups)]
    open_groups = [(0, group) for group in range(groups)]
    most = 0
    for index in sorted(range(len(needs)), key=needs.__getitem__, reverse=True):
        load, group = heapq.heappop(open_groups)
        members[group].append(index)
        most = max(most, load + needs[index])
        if len(members[group]) < size:
            heapq.heappush(open_groups, (load + needs[index], group))
    return members, most
