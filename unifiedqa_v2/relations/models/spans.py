"""The search for the likeliest span. See `layers` for the key to shapes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Pointers(NamedTuple):
    """What a reader makes of a batch: candidate starts, and the ends that could follow each."""

    starts_BK: jax.Array
    # Log-probabilities of the start and the end together.
    joint_BKT: jax.Array


class Best(NamedTuple):
    """First and last positions. A span that starts at 0 is an abstention."""

    start: jax.Array
    end: jax.Array
    log_probability: jax.Array


def best_span(
    pointers: Pointers, longest: int | None, zero_is_a_word: bool, against_all: bool = False
) -> Best:
    """Ties go to the earlier candidate, so that a span must exceed the bias to be an answer.

    With `against_all`, "no answer" must be as likely as all other starts together. Its probability
    lies on one position and an answer's is spread over many, so against the best span alone it
    wins whenever a reader is unsure where the answer is.
    """
    starts_BK, joint_BKT = pointers
    rows, _, positions = joint_BKT.shape
    lengths_BKT = jnp.arange(positions) - starts_BK[..., None] + 1
    allowed = (lengths_BKT >= 1) & (lengths_BKT <= (longest or positions))
    if not zero_is_a_word:
        allowed &= (starts_BK[..., None] > 0) | (lengths_BKT == 1)
    if against_all:
        is_zero_BK1 = starts_BK[..., None] == 0
        abstains_B11 = jnp.exp(joint_BKT).sum((1, 2), where=is_zero_BK1, keepdims=True) >= 0.5
        # FastQA may have no other candidate.
        allowed &= (is_zero_BK1 == abstains_B11) | is_zero_BK1.all(1, keepdims=True)
    flat = jnp.where(allowed, joint_BKT, -jnp.inf).reshape(rows, -1)
    candidate, end = jnp.divmod(flat.argmax(-1), positions)
    return Best(starts_BK[jnp.arange(rows), candidate], end, flat.max(-1))
