"""What the decoder attends to, in two layouts.

Each takes queries that were already multiplied by the transposed key weights, and gives weighted
sums of its vectors.

Dimensions: b batch, h heads, q queries, t keys, d model size, n tokens in the pool.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from unifiedqa_v2.model.attention import attention_weights
from unifiedqa_v2.model.precision import einsum, matmul

_SHORTEST_READ = 32


class PaddedMemory(NamedTuple):
    """A row of vectors for each row of queries."""

    vectors_btd: jax.Array
    visible: jax.Array
    bias: ArrayLike = 0.0

    def read(
        self, queries_bhqd: jax.Array, operands: DTypeLike, key_mask_bht1: ArrayLike = 1.0
    ) -> jax.Array:
        vectors_btd = self.vectors_btd.astype(operands)
        scores = einsum("bhqd,btd->bhqt", queries_bhqd, vectors_btd)
        weights = attention_weights(scores, self.bias, self.visible)
        weights *= jnp.swapaxes(key_mask_bht1, 2, 3) if jnp.ndim(key_mask_bht1) else key_mask_bht1
        return einsum("bhqt,btd->bhqd", weights, vectors_btd)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["pool_nd", "starts_b", "lengths_b"],
    meta_fields=["longest"],
)
@dataclasses.dataclass(frozen=True)
class PooledMemory:
    """For one CPU, where cross-attention is bound by memory bandwidth.

    Each row's vectors are read once, in place in the encoder's pool, and nearly without padding.
    A row of length 0 costs nothing. The pool must go on for `longest` past every start.
    """

    pool_nd: jax.Array
    starts_b: jax.Array
    lengths_b: jax.Array
    longest: int

    def read(self, queries_bhqd: jax.Array) -> jax.Array:
        doubling = (_SHORTEST_READ << power for power in range(self.longest.bit_length()))
        sizes = sorted({0, self.longest * 3 // 4, *(min(size, self.longest) for size in doubling)})

        def read_row(
            size: int, queries: jax.Array, start: jax.Array, length: jax.Array
        ) -> jax.Array:
            if not size:
                return queries
            vectors = jax.lax.dynamic_slice_in_dim(self.pool_nd, start, size)
            scores = matmul(vectors, queries.T.astype(vectors.dtype), queries.dtype).T
            weights = attention_weights(scores, 0.0, jnp.arange(size) < length)
            return matmul(weights, vectors)

        readers = [functools.partial(read_row, size) for size in sizes]
        chosen_b = (self.lengths_b[:, None] > jnp.array(sizes)).sum(1)
        rows = (chosen_b, jax.lax.collapse(queries_bhqd, 1, 3), self.starts_b, self.lengths_b)
        sums = jax.lax.map(lambda row: jax.lax.switch(row[0], readers, *row[1:]), rows)
        return sums.reshape(queries_bhqd.shape)


Memory = PaddedMemory | PooledMemory
