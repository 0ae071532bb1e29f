"""T5's relative position bias.

It depends on distance alone, so one bias serves every row, however the row is packed.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from unifiedqa_v2.model.config import T5Config


class RelativeBias(nnx.Module):
    def __init__(self, config: T5Config, table: jax.Array, *, bidirectional: bool) -> None:
        self.table = nnx.Param(table)
        self.max_distance = config.relative_max_distance
        self.bidirectional = bidirectional

    def __call__(self, length: int) -> jax.Array:
        """[heads, length, length], for every query and key."""
        # The matrix is Toeplitz. Repeating one row of biases, and cutting that into rows that are
        # one entry shorter, shifts each by one. A gather would have a slow scatter as its gradient.
        period = 2 * length
        by_offset = self._at((np.arange(period) + length) % period - length)
        skewed = jnp.tile(by_offset, length)[:, : length * (period - 1)]
        return skewed.reshape(-1, length, period - 1)[:, :, :length]

    def behind(self, distances_bqt: jax.Array) -> jax.Array:
        """[batch, heads, queries, keys], for keys that lie this far before their query."""
        by_distance = self._at(-np.arange(distances_bqt.shape[-1]))
        return by_distance[:, jnp.maximum(distances_bqt, 0)].swapaxes(0, 1)

    def _at(self, offsets: np.ndarray) -> jax.Array:
        """The bias of keys that lie `offsets` after their query."""
        buckets = self.table.shape[1]
        if self.bidirectional:
            buckets //= 2
            first, distances = buckets * (offsets > 0), np.abs(offsets)
        else:
            first, distances = np.zeros_like(offsets), np.maximum(-offsets, 0)
        exact = buckets // 2
        growth = np.log2(np.maximum(distances, 1) / exact) / np.log2(self.max_distance / exact)
        far = np.minimum(exact + (growth * (buckets - exact)).astype(int), buckets - 1)
        return self.table[...][:, first + np.where(distances < exact, distances, far)]
