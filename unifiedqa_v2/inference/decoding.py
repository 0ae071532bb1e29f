"""Greedy decoding, which drops rows as they finish."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from unifiedqa_v2.inference.batching import Encoded, padded_rows
from unifiedqa_v2.model.sharding import constrain
from unifiedqa_v2.model.vocabulary import EOS_ID, PAD_ID

# Most answers end within this many tokens. The cache grows for those that do not.
_FIRST_CACHE_LENGTH = 16


class Generation(NamedTuple):
    # Without the end token.
    tokens: list[int]
    log_probability: float


class Decoder:
    """The rows being decoded, on the devices. At first there is one for each input."""

    def __init__(self, encoded: Encoded, max_length: int) -> None:
        self.programs = programs = encoded.programs
        self.encoded = encoded
        self.max_length = max_length
        self.position = 0
        self.inputs = self._padded(np.arange(len(encoded)))
        self.memory = encoded.memory(self.inputs)
        shape = (len(self.inputs), min(max_length, _FIRST_CACHE_LENGTH), programs.config.emb_dim)
        self.caches = _empty_caches(len(programs.decoder_steps), shape, programs.dtype)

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

    def keep(self, rows: np.ndarray) -> None:
        """Makes these the first rows, in the smallest batch that holds them."""
        self.caches = _take(self.caches, self._padded(rows))
        self._read_from(self._padded(self.inputs[rows]))

    def finish(self, rows: np.ndarray) -> None:
        """Says that these rows' results no longer matter, which may save work."""
        if self.programs.pooled:
            self._read_from(np.where(np.isin(np.arange(self.rows), rows), -1, self.inputs))

    def _read_from(self, inputs: np.ndarray) -> None:
        if not np.array_equal(inputs, self.inputs):
            self.inputs, self.memory = inputs, self.encoded.memory(inputs)

    def _padded(self, indices: np.ndarray) -> np.ndarray:
        padding = padded_rows(len(indices), self.programs.shards) - len(indices)
        return np.pad(indices, (0, padding), constant_values=-1).astype(np.int32)


def greedy(encoded: Encoded, max_length: int) -> list[Generation]:
    decoder, count = Decoder(encoded, max_length), len(encoded)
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
        if padded_rows(int(live.sum()), decoder.programs.shards) < decoder.rows:
            decoder.keep(np.flatnonzero(live))
            examples, tokens, live = examples[live], tokens[live], live[live]
        else:
            decoder.finish(np.flatnonzero(~live))
    return [
        Generation(row[: row.index(EOS_ID)], total)
        for row, total in zip(generated.tolist(), totals.tolist(), strict=True)
    ]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty_caches(layers: int, shape: tuple[int, ...], dtype: str) -> list[jax.Array]:
    return [constrain(jnp.zeros(shape, dtype), "batch")] * layers


@functools.partial(jax.jit, static_argnums=1)
def _lengthen(caches: list[jax.Array], length: int) -> list[jax.Array]:
    return [jnp.pad(cache, [(0, 0), (0, length - cache.shape[1]), (0, 0)]) for cache in caches]


def _take(caches: list[jax.Array], rows: np.ndarray) -> list[jax.Array]:
    return [_take_rows(cache, rows) for cache in caches]


@jax.jit
def _take_rows(cache: jax.Array, rows: jax.Array) -> jax.Array:
    return constrain(cache[rows], "batch")
