"""Greedy decoding, which drops rows as they finish."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from unifiedqa_v2.inference.batching import padded_rows
from unifiedqa_v2.inference.programs import Memory, Programs
from unifiedqa_v2.model.sharding import constrain
from unifiedqa_v2.model.vocabulary import EOS_ID, PAD_ID

# Most answers end within this many tokens. The cache grows for those that do not.
_FIRST_CACHE_LENGTH = 16


class Generation(NamedTuple):
    # Without the end token.
    tokens: list[int]
    log_probability: float


class Decoder:
    """The rows being decoded, on the devices."""

    def __init__(self, programs: Programs, memory: Memory, max_length: int) -> None:
        self.programs = programs
        self.memory = memory
        self.max_length = max_length
        self.position = 0
        self.caches = _empty_caches(
            memory.encoded_btd, len(programs.decoder_steps), min(max_length, _FIRST_CACHE_LENGTH)
        )

    @property
    def rows(self) -> int:
        return len(self.caches[0])

    def step(self, tokens: np.ndarray, best: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Reads a token for each of the first rows. Gives the likeliest next, with scores."""
        if self.position == self.caches[0].shape[1]:
            self.caches = _lengthen(self.caches, self.max_length)
        padded = np.resize(tokens, self.rows).astype(np.int32)
        following, scores = jax.device_get(
            self.programs.step(padded, self.position, self.caches, self.memory, best)
        )
        self.position += 1
        return following[: len(tokens)], scores[: len(tokens)]

    def keep(self, rows: np.ndarray, *, same_inputs: bool = False) -> None:
        """Makes these the first rows, in the smallest batch that holds them."""
        padded = np.resize(rows, padded_rows(len(rows), self.programs.shards)).astype(np.int32)
        self.caches = _take(self.caches, padded)
        if not same_inputs:
            self.memory = _take(self.memory, padded)


def greedy(programs: Programs, memory: Memory, count: int, max_length: int) -> list[Generation]:
    """Decodes the first `count` rows."""
    decoder = Decoder(programs, memory, max_length)
    generated = np.full((count, max_length + 1), EOS_ID)
    totals = np.zeros(count)
    examples, tokens, live = np.arange(count), np.full(count, PAD_ID), np.ones(count, bool)
    for position in range(max_length):
        tokens, scores = (best[:, 0] for best in decoder.step(tokens))
        generated[examples[live], position] = tokens[live]
        totals[examples[live]] += scores[live]
        live &= tokens != EOS_ID
        if not live.any():
            break
        if padded_rows(int(live.sum()), programs.shards) < decoder.rows:
            decoder.keep(np.flatnonzero(live))
            examples, tokens, live = examples[live], tokens[live], live[live]
    return [
        Generation(row[: row.index(EOS_ID)], total)
        for row, total in zip(generated.tolist(), totals.tolist(), strict=True)
    ]


@functools.partial(jax.jit, static_argnums=(1, 2))
def _empty_caches(encoded: jax.Array, layers: int, length: int) -> list[jax.Array]:
    rows, _, features = encoded.shape
    return [constrain(jnp.zeros((rows, length, features), encoded.dtype), "batch")] * layers


@functools.partial(jax.jit, static_argnums=1)
def _lengthen(caches: list[jax.Array], length: int) -> list[jax.Array]:
    return [jnp.pad(cache, [(0, 0), (0, length - cache.shape[1]), (0, 0)]) for cache in caches]


@jax.jit
def _take(arrays: Any, rows: jax.Array) -> Any:
    return jax.tree.map(lambda array: constrain(array[rows], "batch"), arrays)
