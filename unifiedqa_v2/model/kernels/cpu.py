"""Attention for a CPU: a few rows at a time, so that the scores stay in its cache.

Dimensions: b batch, h heads, q queries, t keys.
"""

from typing import Any

import jax
import jax.numpy as jnp

from unifiedqa_v2.model.precision import laid_out, matmul

_MASKED = -1e10
_SCORES_IN_CACHE = 2**22


def _exponentials(
    query: jax.Array, key: jax.Array, bias_hqt: jax.Array, segments: jax.Array
) -> jax.Array:
    """One row's attention weights, not yet divided by their sum."""
    scores = matmul(query, key.mT, jnp.float32)
    scores = scores + bias_hqt + jnp.where(segments[:, None] == segments, 0, _MASKED)
    return jnp.exp(scores - scores.max(-1, keepdims=True))


@jax.custom_vjp
def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, bias_hqt: jax.Array, segments_bt: jax.Array
) -> jax.Array:
    def attend_row(row: tuple[jax.Array, ...]) -> jax.Array:
        query, key, value, segments = row
        weights = _exponentials(query, key, bias_hqt, segments)
        return (matmul(weights, value) / weights.sum(-1, keepdims=True)).astype(query.dtype)

    rows = min(len(query), max(1, _SCORES_IN_CACHE // bias_hqt.size))
    return jax.lax.map(attend_row, (query, key, value, segments_bt), batch_size=rows)


def _forward(*inputs: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    mixed = attend(*inputs)
    return mixed, (*inputs, mixed)


def _backward(saved: tuple[jax.Array, ...], d_mixed: jax.Array) -> tuple[Any, ...]:
    """Recomputes the attention weights a row at a time, as FlashAttention's gradient does.

    The products are ordered so that no [queries, keys] matrix is transposed, which is slow.
    """
    query, key, value, bias_hqt, segments_bt, mixed = saved

    def add_row(d_bias: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, Any]:
        query, key, value, segments, mixed, d_mixed = row
        weights = _exponentials(query, key, bias_hqt, segments)
        d_sums = d_mixed / weights.sum(-1, keepdims=True)
        d_weights = matmul(d_sums, laid_out(value.mT))
        d_scores = weights * (d_weights - (d_sums * mixed).sum(-1, keepdims=True))
        narrow = d_scores.astype(key.dtype)
        d_key = laid_out(matmul(laid_out(query.mT.astype(key.dtype)), narrow, jnp.float32)).mT
        d_sums_hkq = laid_out(d_sums.mT.astype(key.dtype))
        d_value = laid_out(matmul(d_sums_hkq, weights.astype(key.dtype), jnp.float32)).mT
        d_query = matmul(narrow, key, jnp.float32).astype(query.dtype)
        return d_bias + d_scores, [d_query, d_key.astype(key.dtype), d_value.astype(key.dtype)]

    rows = (query, key, value, segments_bt, mixed, d_mixed)
    d_bias, by_row = jax.lax.scan(add_row, jnp.zeros_like(bias_hqt), rows)
    return *by_row, d_bias, None


attend.defvjp(_forward, _backward)
