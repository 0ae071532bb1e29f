"""Attention with T5's conventions: a learned bias, and scores that are not scaled.

Dimensions: b batch, h heads, q queries, t keys, k head size, d model size.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from unifiedqa_v2.model.precision import einsum, full_precision, matmul
from unifiedqa_v2.model.sharding import partition

# Finite, so that a padding query that may see no key gives numbers, which nothing reads.
_MASKED = -1e10
_SCORES_IN_CACHE = 2**22
_SEGMENT_BASE = 8
# Far below any score, yet small enough that a kernel's running maximum keeps its precision.
_ACROSS_SEGMENTS = -(2.0**14)


def attention_weights(scores_bhqt: jax.Array, bias: ArrayLike, visible: jax.Array) -> jax.Array:
    scores = jnp.where(visible, scores_bhqt.astype(jnp.float32) + bias, _MASKED)
    return jax.nn.softmax(scores).astype(scores_bhqt.dtype)


def attend(
    query_bhqk: jax.Array,
    key_bhtk: jax.Array,
    value_bhtk: jax.Array,
    bias: ArrayLike,
    visible: jax.Array,
) -> jax.Array:
    scores = einsum("bhqk,bhtk->bhqt", query_bhqk, key_bhtk)
    return einsum("bhqt,bhtk->bhqk", attention_weights(scores, bias, visible), value_bhtk)


def _plain(
    query: jax.Array, key: jax.Array, value: jax.Array, bias_hqt: jax.Array, segments_bt: jax.Array
) -> jax.Array:
    visible = segments_bt[:, None, :, None] == segments_bt[:, None, None, :]
    return attend(query, key, value, bias_hqt, visible)


def _exponentials(
    query: jax.Array, key: jax.Array, bias_hqt: jax.Array, segments: jax.Array
) -> jax.Array:
    """One row's attention weights, not yet divided by their sum."""
    scores = matmul(query, key.mT, jnp.float32)
    scores = scores + bias_hqt + jnp.where(segments[:, None] == segments, 0, _MASKED)
    return jnp.exp(scores - scores.max(-1, keepdims=True))


@jax.custom_vjp
def _blocked(
    query: jax.Array, key: jax.Array, value: jax.Array, bias_hqt: jax.Array, segments_bt: jax.Array
) -> jax.Array:
    """The kernel for a CPU: a few rows at a time, so that the scores stay in its cache."""

    def attend_row(row: tuple[jax.Array, ...]) -> jax.Array:
        query, key, value, segments = row
        weights = _exponentials(query, key, bias_hqt, segments)
        return (matmul(weights, value) / weights.sum(-1, keepdims=True)).astype(value.dtype)

    rows = min(len(query), max(1, _SCORES_IN_CACHE // bias_hqt.size))
    return jax.lax.map(attend_row, (query, key, value, segments_bt), batch_size=rows)


def _blocked_forward(*inputs: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    mixed = _blocked(*inputs)
    return mixed, (*inputs, mixed)


def _blocked_backward(saved: tuple[jax.Array, ...], d_mixed: jax.Array) -> tuple[Any, ...]:
    """Recomputes the attention weights a row at a time, as FlashAttention's gradient does.

    The products are ordered so that no [queries, keys] matrix is transposed, which is slow.
    """
    query, key, value, bias_hqt, segments_bt, mixed = saved
    # Or XLA would fold the transposition into the product, and choose a slower kernel.
    laid_out = jax.lax.optimization_barrier

    def add_row(d_bias: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, Any]:
        query, key, value, segments, mixed, d_mixed = row
        weights = _exponentials(query, key, bias_hqt, segments)
        d_sums = d_mixed / weights.sum(-1, keepdims=True)
        d_weights = matmul(d_sums, laid_out(value.mT))
        d_scores = weights * (d_weights - (d_sums * mixed).sum(-1, keepdims=True))
        d_key = laid_out(matmul(laid_out(query.mT), d_scores)).mT
        d_value = laid_out(matmul(laid_out(d_sums.mT), weights)).mT
        d_query = matmul(d_scores, key)
        return d_bias + d_scores, [d.astype(key.dtype) for d in (d_query, d_key, d_value)]

    rows = (query, key, value, segments_bt, mixed, d_mixed)
    d_bias, by_row = jax.lax.scan(add_row, jnp.zeros_like(bias_hqt), rows)
    return *by_row, d_bias, None


_blocked.defvjp(_blocked_forward, _blocked_backward)


def _fused(
    query: jax.Array, key: jax.Array, value: jax.Array, bias_hqt: jax.Array, segments_bt: jax.Array
) -> jax.Array:
    """cuDNN's kernel, which never writes the scores to memory.

    It would fold a mask into a bias of the batch's size. So segments are kept apart by extra
    features instead: the digits of a segment's number, one-hot in the key and the complement in
    the query, add exactly zero to a score inside a segment, and a large penalty across two.
    """
    length, head_dim = key.shape[2:]
    numbers = jnp.cumsum(segments_bt != jnp.roll(segments_bt, 1, 1), 1)
    places = _SEGMENT_BASE ** jnp.arange(math.ceil(math.log(length, _SEGMENT_BASE) - 1e-9))
    digits = jax.nn.one_hot(
        numbers[..., None] // places % _SEGMENT_BASE, _SEGMENT_BASE, dtype=key.dtype
    )
    code = digits.reshape(len(numbers), 1, length, -1).repeat(key.shape[1], axis=1)
    query, key, value = (
        jnp.concatenate([features, extra], -1).swapaxes(1, 2)
        for features, extra in [
            (query, _ACROSS_SEGMENTS * (1 - code)),
            (key, code),
            (value, 0 * code),
        ]
    )
    # cuDNN has no kernel for float32.
    has_kernel = jax.default_backend() == "gpu" and query.dtype != jnp.float32
    with full_precision(query):
        mixed = jax.nn.dot_product_attention(
            query,
            key,
            value,
            bias_hqt[None].astype(query.dtype),
            scale=1.0,
            implementation="cudnn" if has_kernel else "xla",
        )
    return mixed.swapaxes(1, 2)[..., :head_dim]


KERNELS: dict[str, Callable[..., jax.Array]] = {
    "plain": _plain,
    "blocked": _blocked,
    "fused": _fused,
}


def attend_within_segments(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    bias_hqt: jax.Array,
    segments_bt: jax.Array,
    kernel: str,
) -> jax.Array:
    """Self-attention over packed rows, in which each segment sees only itself."""
    attend_locally = KERNELS[kernel]
    if kernel != "plain" and jax.sharding.get_abstract_mesh().size > 1:
        # The partitioner cannot see into a loop over rows or a library's kernel.
        heads: PartitionSpec = partition(["batch", "heads"])
        specs = (heads, heads, heads, partition(["heads"]), partition(["batch"]))
        attend_locally = jax.shard_map(
            attend_locally, in_specs=specs, out_specs=heads, check_vma=False
        )
    return attend_locally(query, key, value, bias_hqt, segments_bt)
