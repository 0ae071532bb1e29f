"""Endless shuffled passes over a dataset, in Grain's order and at a low cost for any size.

Grain encrypts an index again and again until the result is an index too (cycle walking). Its
cipher has at least 16 bits, so a pass takes about 65,536 encryptions, one at a time, however few
the rows. Stored runs depend on that order. For small datasets the same walks are therefore taken
here, many passes at once, on arrays of bytes.
"""

import functools
import sys
from typing import Any

import grain
import numpy as np
from grain.experimental import index_shuffle

# Past this, Grain's walks are short enough.
_MOST_ROWS = 256
_PASSES_AT_ONCE = 512
_ROUNDS = 4
_STEPS_BETWEEN_COMPACTIONS = 64


class ShuffledPasses(grain.MapDataset[int]):
    """Equals `grain.MapDataset.range(first, first + rows).shuffle(seed).repeat()`.

    Grain's three layers would take a quarter of the feed's time.
    """

    def __init__(self, rows: int, seed: int, first: int = 0) -> None:
        super().__init__()
        self._rows, self._seed, self._first = rows, seed, first
        # A window of the stream is read in any order, and may span several blocks of passes.
        self._block = functools.lru_cache(maxsize=8)(self._shuffle_block)

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        if 1 < (rows := self._rows) <= _MOST_ROWS:
            number, place = divmod(index, _PASSES_AT_ONCE * rows)
            return self._first + int(self._block(number)[place])
        number, place = divmod(index, rows)
        return self._first + index_shuffle(place, rows - 1, (self._seed + number) % 2**32, _ROUNDS)

    def _shuffle_block(self, number: int) -> np.ndarray:
        passes = number * _PASSES_AT_ONCE + np.arange(_PASSES_AT_ONCE)
        return _orders(self._rows, (self._seed + passes).astype(np.uint32)).ravel()


def _orders(rows: int, seeds: np.ndarray) -> np.ndarray:
    """[passes, rows]: the order of the pass that has each seed."""
    # Many short walks between one-byte values make up each long one, and can run side by side.
    following = _next_bytes(_round_keys(seeds))
    orders = following[:, :rows].copy()
    while (outside := orders >= rows).any():
        orders[outside] = following[outside.nonzero()[0], orders[outside]]
    return orders


def _next_bytes(keys: np.ndarray) -> np.ndarray:
    """[passes, 256]: where the walk from each value below 256 first comes below 256 again."""
    passes = keys.shape[1]
    found = np.empty(passes * 256, np.uint8)
    walks: np.ndarray = np.arange(len(found))
    high, low, keys = np.zeros_like(walks, np.uint8), walks.astype(np.uint8), keys.repeat(256, 1)
    while len(walks):
        walking, ends = np.ones(len(walks), bool), np.zeros_like(low)
        for _ in range(_STEPS_BETWEEN_COMPACTIONS):
            _encrypt(high, low, keys)
            arrived = walking & (high == 0)
            ends += low * arrived.view(np.uint8)
            walking ^= arrived
        found[walks] = ends
        left = np.flatnonzero(walking)
        walks, high, low, keys = walks[left], high[left], low[left], keys.take(left, 1)
    return found.reshape(passes, 256)


def _encrypt(high: np.ndarray, low: np.ndarray, keys: np.ndarray) -> None:
    """The Simon cipher (Beaulieu et al., 2013) on words of one byte, in place."""
    changed, other = high, low
    for key in keys:
        # Multiplying is a shift to the left, for which NumPy has faster loops.
        rotated_once, rotated_twice = other * 2 | other >> 7, other * 4 | other >> 6
        changed ^= rotated_once & other ^ rotated_twice ^ key
        changed, other = other, changed


def _round_keys(seeds: np.ndarray) -> np.ndarray:
    """[rounds, passes]: the low bytes of four words from C++'s `std::seed_seq{seed}`.

    The C++ standard fixes the algorithm and its constants, in [rand.util.seedseq].
    """
    words = np.full((_ROUNDS, len(seeds)), 0x8B8B8B8B, np.uint32)
    for k, added in enumerate([1, 1 + seeds, 2, 3]):
        own, following, opposite, previous = (words[(k + n) % _ROUNDS] for n in range(_ROUNDS))
        mixed = _fold(own ^ following ^ previous) * 1664525
        following += mixed
        own[:] = mixed + added
        opposite += own
    for k in range(_ROUNDS):
        own, following, opposite, previous = (words[(k + n) % _ROUNDS] for n in range(_ROUNDS))
        mixed = _fold(own + following + previous) * 1566083941
        following ^= mixed
        own[:] = mixed - k
        opposite ^= own
    return words.astype(np.uint8)


def _fold(words: np.ndarray) -> np.ndarray:
    return words ^ words >> 27
