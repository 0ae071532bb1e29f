"""Attention with T5's conventions: a learned bias, and scores that are not scaled.

Dimensions: b batch, h heads, q queries, t keys, k head size, d model size.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from unifiedqa_v2.model.sharding import partition

# Finite, so that a padding query that may see no key gives numbers, which nothing reads.
_MASKED = -1e10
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
    scores = jnp.einsum("bhqk,bhtk->bhqt", query_bhqk, key_bhtk)
    return jnp.einsum("bhqt,bhtk->bhqk", attention_weights(scores, bias, visible), value_bhtk)


def _plain(
    query: jax.Array, key: jax.Array, value: jax.Array, bias_hqt: jax.Array, segments_bt: jax.Array
) -> jax.Array:
    visible = segments_bt[:, None, :, None] == segments_bt[:, None, None, :]
    return attend(query, key, value, bias_hqt, visible)


def _blocked(
    query: jax.Array, key: jax.Array, value: jax.Array, bias_hqt: jax.Array, segments_bt: jax.Array
) -> jax.Array:
    """One row at a time, and again for the gradient, so that the scores stay in a CPU's cache."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def attend_row(row: tuple[jax.Array, ...]) -> jax.Array:
        query, key_hkt, value, segments = row
        apart = jnp.where(segments[:, None] == segments, 0, _MASKED)
        scores = jnp.matmul(query, key_hkt, preferred_element_type=jnp.float32) + bias_hqt + apart
        return jax.nn.softmax(scores).astype(value.dtype) @ value

    rows = (query, key.swapaxes(2, 3), value, segments_bt)
    return jax.lax.scan(lambda _, row: (None, attend_row(row)), None, rows, unroll=len(query) <= 2)[
        1
    ]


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
    mixed = jax.nn.dot_product_attention(
        query,
        key,
        value,
        bias_hqt[None].astype(query.dtype),
        scale=1.0,
        implementation="cudnn" if jax.default_backend() == "gpu" else "xla",
    )
    return mixed.swapaxes(1, 2)[..., :head_dim]


KERNELS = {"plain": _plain, "blocked": _blocked, "fused": _fused}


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
