"""The rows being decoded, on the devices. Finished rows are dropped, and caches grow on demand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from unifiedqa_v2.inference.cpu.batching import Encoded, padded_rows
from unifiedqa_v2.model.sharding import constrain

# Up to this many tokens a shard, much of a step's time goes on reading the weights.
_SPARE_TOKENS = 64
_WIDEST_STEP = 8
# Most answers end within the first, and nearly all within the second.
CACHE_LENGTHS = (8, 32)


class Decoder:
    """At first there is a row for each input."""

    def __init__(self, encoded: Encoded, max_length: int) -> None:
        self.programs = programs = encoded.programs
        self.encoded = encoded
        self.max_length = max_length
        self.inputs = self._padded(np.arange(len(encoded)))
        self.memory = encoded.memory(self.inputs)
        shape = (self.rows, self._cache_length(0), programs.config.emb_dim)
        self.caches = _empty_caches(len(programs.decoder_steps), shape, programs.dtype)

    @property
    def rows(self) -> int:
        return len(self.inputs)

    @property
    def width(self) -> int:
        """How many tokens of each row a step can read for little more than the time of one."""
        spare = _SPARE_TOKENS * self.programs.shards
        return min(max(1, spare // self.rows), _WIDEST_STEP)

    def step(
        self, tokens: np.ndarray, positions: np.ndarray, best: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reads up to `width` tokens for each of the first rows, from that row's position on.

        Gives the likeliest tokens after each, and their scores: [rows, tokens, best].
        """
        count, width = tokens.shape
        if (length := self._cache_length(positions.max() + width)) > self.caches[0].shape[1]:
            self.caches = [_lengthen(cache, length) for cache in self.caches]
        tokens = np.resize(tokens, (self.rows, width)).astype(np.int32)
        positions = np.resize(positions, self.rows).astype(np.int32)
        following, scores = jax.device_get(
            self.programs.step(tokens, positions, self.caches, self.memory, best)
        )
        return following[:count], scores[:count]

    def keep(self, rows: np.ndarray) -> None:
        """Makes these the first rows, in the smallest batch that holds them."""
        self.caches = [_take_rows(cache, self._padded(rows)) for cache in self.caches]
        self._read_from(self._padded(self.inputs[rows]))

    def finish(self, rows: np.ndarray) -> None:
        """Says that these rows' results no longer matter, which may save work."""
        if self.encoded.pooled:
            self._read_from(np.where(np.isin(np.arange(self.rows), rows), -1, self.inputs))

    def _cache_length(self, needed: int) -> int:
        # A wide step would outgrow a short cache at once, and compile again.
        wanted, longest = max(needed, 4 * self.width), self.max_length + _WIDEST_STEP
        return min(length for length in (*CACHE_LENGTHS, longest) if length >= min(wanted, longest))

    def _read_from(self, inputs: np.ndarray) -> None:
        if not np.array_equal(inputs, self.inputs):
            self.inputs, self.memory = inputs, self.encoded.memory(inputs)

    def _padded(self, indices: np.ndarray) -> np.ndarray:
        padding = padded_rows(len(indices), self.programs.shards) - len(indices)
        return np.pad(indices, (0, padding), constant_values=-1).astype(np.int32)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty_caches(layers: int, shape: tuple[int, ...], dtype: str) -> list[jax.Array]:
    return [constrain(jnp.zeros(shape, dtype), "batch")] * layers


@functools.partial(jax.jit, static_argnums=1)
def _lengthen(cache: jax.Array, length: int) -> jax.Array:
    return jnp.pad(cache, [(0, 0), (0, length - cache.shape[1]), (0, 0)])


@jax.jit
def _take_rows(cache: jax.Array, rows: jax.Array) -> jax.Array:
    return constrain(cache[rows], "batch")
