"""What the engine asks of the code for one kind of device."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from unifiedqa_v2.model.packing import Tokens


class Generation(NamedTuple):
    # Without the end token.
    tokens: list[int]
    log_probability: float
    # The log-probabilities of the likeliest first tokens, where they come at no cost.
    openings: Mapping[int, float] | None = None


class BatchLimits(NamedTuple):
    tokens: int
    inputs: int


class Group(Protocol):
    """Inputs that have been encoded. Each method gives one result for each of them."""

    def greedy(self, limits: np.ndarray) -> list[Generation]:
        """Each input has its own limit on tokens, of at least 1."""

    def beam_search(self, beams: int) -> list[list[Generation]]: ...

    def log_likelihoods(self, candidates: Sequence[Sequence[Tokens]]) -> list[np.ndarray]: ...


class Backend(Protocol):
    """Call its methods, and those of its groups, inside `jax.set_mesh`."""

    # Inputs are taken a round at a time, so memory stays flat and answers stream out.
    round_tokens: int
    round_inputs: int

    def encode(self, inputs: Sequence[Tokens], beams: int) -> Iterator[tuple[list[int], Group]]:
        """Gives each group with the indices of its inputs. A group lasts until the next."""

    def warm_up(self) -> BatchLimits:
        """Compiles what greedy decoding and scoring need, for rounds within the limits it gives."""


def power_of_two(size: int) -> int:
    """The smallest that is at least `size`."""
    return 1 << (size - 1).bit_length()


def by_input(scores: np.ndarray, candidates: Sequence[Sequence[Tokens]]) -> list[np.ndarray]:
    """Splits the scores of all candidates, which are in order."""
    ends = np.cumsum([len(row) for row in candidates]).tolist()
    return [scores[end - len(row) : end] for row, end in zip(candidates, ends, strict=True)]
