"""Seeded splits and samples of streams. They hold a few bytes for each row, and never the rows."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from unifiedqa_v2.datasets.cards import SPLITS
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example

# Starts the same stream again each time that it is called.
Rows = Callable[[], Iterator[Example]]

# As Levy et al. divide their 120 relations: 84, 12 and 24.
_VALIDATION_SHARE, _TEST_SHARE = 0.1, 0.2


def seeded_hash(seed: int, text: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {text}".encode(), digest_size=8).digest())


def split_by(field: str, rows: Rows, seed: int) -> dict[str, Iterator[Example]]:
    """Train, validation and test, with each value of the field in only one of them."""

    def key(example: Example) -> int:
        return seeded_hash(seed, getattr(example, field).casefold())

    keys = np.unique(np.fromiter(map(key, rows()), np.uint64))
    if len(keys) < len(SPLITS):
        raise UserError(f"a split by {field} needs 3 different ones, and there are {len(keys)}")
    test = len(keys) - max(1, round(_TEST_SHARE * len(keys)))
    validation = test - max(1, round(_VALIDATION_SHARE * len(keys)))
    bounds = [0, int(keys[validation]), int(keys[test]), 1 << 64]

    def between(low: int, high: int) -> Iterator[Example]:
        yield from (example for example in rows() if low <= key(example) < high)

    return dict(zip(SPLITS, itertools.starmap(between, itertools.pairwise(bounds)), strict=True))


def choose(size: int, total: int, seed: int) -> np.ndarray:
    """Which of `total` rows are in a sample. With one seed, a sample holds every smaller one."""
    return np.random.default_rng(seed).permutation(total) < size


def sample(rows: Iterable[Example], size: int, total: int, seed: int) -> Iterator[Example]:
    return itertools.compress(rows, choose(size, total, seed))
