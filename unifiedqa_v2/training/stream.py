"""The endless stream of packed rows: shuffled, mixed, and packed on lengths alone.

Examples are drawn a window at a time, and each window is packed by itself. So every host works
out the same rows, none is dropped, and three numbers say where a run stands.
"""

import functools
import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import grain
import numpy as np

from unifiedqa_v2.model.packing import CHUNK_LENGTH, best_fit
from unifiedqa_v2.training.shuffling import shuffled_passes
from unifiedqa_v2.training.token_cache import TokenCache

_WINDOW_EXAMPLES = 4096
_BLOCK_ROWS = 1024

# The input and target tokens of each example in one row.
Row = list[tuple[np.ndarray, np.ndarray]]


class Position(NamedTuple):
    """Where the current block of steps starts, and how many of its steps were taken."""

    window: int = 0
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
    ) -> None:
        self.rows = rows
        self.length = length
        self.seed = seed
        # No longer than the data, so that a small dataset is not packed with copies of itself.
        self.window_size = min(_WINDOW_EXAMPLES, sum(map(len, caches)))
        seeds = np.random.SeedSequence(seed).generate_state(len(caches)).tolist()
        tasks = [
            shuffled_passes(len(cache), task_seed).map(cache.__getitem__)
            for cache, task_seed in zip(caches, seeds, strict=True)
        ]
        self.examples = grain.MapDataset.mix(tasks, rates)
        self.window = functools.lru_cache(maxsize=2)(self._pack_window)
        self.block_steps = max(1, min(_BLOCK_ROWS, len(self.window(0))) // rows)

    def steps(self, start: Position) -> Iterator[tuple[list[Row], Position]]:
        """The rows of each step from `start` on, and the position after them."""
        while True:
            block, following = self._block(start)
            # Steps with equal numbers of targets leave the least padding in the decoder.
            steps, _ = deal([chunks_needed(row) for row in block], self.block_steps, self.rows)
            order = np.random.default_rng([self.seed, start.window, start.row]).permutation(
                len(steps)
            )
            for taken in range(start.taken, len(steps)):
                yield [block[row] for row in steps[order[taken]]], start._replace(taken=taken + 1)
            start = following

    def _block(self, start: Position) -> tuple[list[Row], Position]:
        window, row, _ = start
        block: list[Row] = []
        while missing := self.block_steps * self.rows - len(block):
            part = self.window(window)[row : row + missing]
            block += part
            window, row = (window, row + len(part)) if part else (window + 1, 0)
        return block, Position(window, row)

    def _pack_window(self, window: int) -> list[Row]:
        rng = np.random.default_rng([self.seed, window])
        drawn = window * self.window_size + rng.permutation(self.window_size)
        examples = [self.examples[index] for index in drawn.tolist()]
        rows = best_fit(np.array([len(inputs) for inputs, _ in examples]), lambda _: self.length)
        rng.shuffle(rows)
        return [[examples[index] for index in row] for row in rows]


def chunks_needed(row: Row, chunk_length: int = CHUNK_LENGTH) -> int:
    return -(-sum(len(target) for _, target in row) // chunk_length)


def deal(needs: Sequence[int], groups: int, size: int) -> tuple[list[list[int]], int]:
    """Shares indices out so that groups need about as much; also gives the most that one needs."""
    dealt: list[list[int]] = [[] for _ in range(groups)]
    open_groups = [(0, group) for group in range(groups)]
    most = 0
    for index in sorted(range(len(needs)), key=needs.__getitem__, reverse=True):
        load, group = heapq.heappop(open_groups)
        dealt[group].append(index)
        most = max(most, load + needs[index])
        if len(dealt[group]) < size:
            heapq.heappush(open_groups, (load + needs[index], group))
    return dealt, most
