"""FlashAttention for NVIDIA GPUs in Pallas, with T5's bias and its gradient, over packed rows.

A program holds a tile of tokens, and loops over only those tiles that share a segment with it.
Each gradient has a kernel of its own, so no sum needs atomics and results repeat exactly.

Dimensions: b batch, t tokens, h heads, k head size, q queries.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton  # type: ignore[attr-defined]

from unifiedqa_v2.model.precision import einsum


class _Tiles(NamedTuple):
    held: int
    streamed: int
    warps: int
    stages: int


TILES = {
    "forward": _Tiles(128, 64, 8, 3),
    "query": _Tiles(128, 64, 8, 3),
    "key": _Tiles(128, 64, 8, 3),
    "bias": _Tiles(128, 64, 8, 2),
}
_LARGEST_TILE = 128
_SMALLEST_HEAD = 16
# A GPU has an instruction for powers of two, so the softmax is taken in that base.
_LOG2_E = math.log2(math.e)
_MASKED = -1e30


class _Operands(NamedTuple):
    """In a kernel, each is a reference to one head of one row."""

    query: Any
    key: Any
    value: Any
    bias: Any
    # Where each token's segment starts and ends.
    starts: Any
    ends: Any
    # For the gradients: the logarithm of the softmax's denominator, the output's gradient, and
    # its inner product with the output.
    log_sums: Any = None
    d_mixed: Any = None
    centres: Any = None


def attend(
    query_bhtk: jax.Array,
    key: jax.Array,
    value: jax.Array,
    bias_hqt: jax.Array,
    segments_bt: jax.Array,
    *,
    interpret: bool = False,
) -> jax.Array:
    length, size = key.shape[2:]
    tokens = -length % _LARGEST_TILE
    features = pl.next_power_of_2(max(size, _SMALLEST_HEAD)) - size
    # The projections leave heads inside tokens, so XLA cancels these transpositions with theirs.
    by_token = (
        jnp.pad(x.swapaxes(1, 2), [(0, 0), (0, tokens), (0, 0), (0, features)])
        for x in (query_bhtk, key, value)
    )
    bias_hqt = jnp.pad(bias_hqt, [(0, 0), (0, tokens), (0, tokens)])
    segments_bt = jnp.pad(segments_bt, [(0, 0), (0, tokens)], constant_values=-1)
    mixed = _attend(interpret, *by_token, bias_hqt, *_extents(segments_bt))
    return mixed[:, :length, :, :size].swapaxes(1, 2)


def _extents(segments_bt: jax.Array) -> tuple[jax.Array, jax.Array]:
    places = jnp.arange(length := segments_bt.shape[1])
    same = segments_bt[..., None] == segments_bt[:, None]
    return jnp.where(same, places, length).min(-1), jnp.where(same, places + 1, 0).max(-1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(interpret: bool, *operands: jax.Array) -> jax.Array:
    return _forward(interpret, *operands)[0]


def _forward(interpret: bool, *operands: jax.Array) -> tuple[jax.Array, Any]:
    given = _Operands(*operands)
    rows, length, heads, _ = given.query.shape
    by_query = jax.ShapeDtypeStruct((rows, heads, length), jnp.float32)
    mixed, log_sums = _by_head(_mix, TILES["forward"], interpret, given, [given.query, by_query])
    return mixed, (given._replace(log_sums=log_sums), mixed)


def _backward(interpret: bool, saved: Any, d_mixed: jax.Array) -> tuple[Any, ...]:
    given, mixed = saved
    centres = (mixed.astype(jnp.float32) * d_mixed).sum(-1).mT
    given = given._replace(d_mixed=d_mixed, centres=centres)
    [d_query] = _by_head(_query_gradient, TILES["query"], interpret, given, [given.query])
    transposed = given._replace(bias=given.bias.mT)
    d_key, d_value = _by_head(_key_gradients, TILES["key"], interpret, transposed, [given.key] * 2)
    return d_query, d_key, d_value, _bias_gradient(TILES["bias"], interpret, given), None, None


_attend.defvjp(_forward, _backward)


def _by_head(
    kernel: Callable, tiles: _Tiles, interpret: bool, given: _Operands, outputs: list[Any]
) -> list[jax.Array]:
    """Runs a program for each tile of each head of each row."""

    def spec(array: Any) -> pl.BlockSpec:
        if array.ndim == 4:
            return pl.BlockSpec((None, length, None, size), lambda _, b, h: (b, 0, h, 0))
        if array.ndim == 3:
            return pl.BlockSpec((None, None, length), lambda _, b, h: (b, h, 0))
        return pl.BlockSpec((None, length), lambda _, b, h: (b, 0))

    rows, length, heads, size = given.query.shape
    bias_spec = pl.BlockSpec((None, length, length), lambda _, b, h: (h, 0, 0))
    return pl.pallas_call(
        functools.partial(kernel, tiles),
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        # Rows come before heads, so that a head's bias stays in the cache.
        grid=(length // tiles.held, rows, heads),
        in_specs=[jax.tree.map(spec, given)._replace(bias=bias_spec)],
        out_specs=[*map(spec, outputs)],
        compiler_params=triton.CompilerParams(num_warps=tiles.warps, num_stages=tiles.stages),
        interpret=interpret,
    )(given._replace(bias=given.bias.astype(given.query.dtype)))


def _over_segments(tiles: _Tiles, refs: _Operands, step: Callable, totals: Any) -> Any:
    """Folds `step(tile, bias, totals)` over the tiles that the held tokens can see."""
    held = _held(tiles)
    starts, ends = refs.starts[held], refs.ends[held]

    def visit(number: jax.Array, totals: Any) -> Any:
        tile = pl.ds(number * tiles.streamed, tiles.streamed)
        return step(tile, _masked(refs.bias[held, tile], starts, ends, tile), totals)

    first = refs.starts[held.start] // tiles.streamed
    last = (refs.ends[held.start + tiles.held - 1] - 1) // tiles.streamed
    return jax.lax.fori_loop(first, last + 1, visit, totals)


def _held(tiles: _Tiles) -> Any:
    return pl.ds(pl.program_id(0) * tiles.held, tiles.held)


def _masked(bias: jax.Array, starts: jax.Array, ends: jax.Array, tile: Any) -> jax.Array:
    places = (tile.start + jnp.arange(tile.size))[None]
    visible = (places >= starts[:, None]) & (places < ends[:, None])
    return jnp.where(visible, bias.astype(jnp.float32), _MASKED)


def _scores(left: jax.Array, right: jax.Array, bias: jax.Array) -> jax.Array:
    return (_inner(left, right) + bias) * _LOG2_E


def _inner(left: jax.Array, right: jax.Array) -> jax.Array:
    return einsum("ik,jk->ij", left, right, jnp.float32)


def _weighted(weights: jax.Array, vectors: jax.Array) -> jax.Array:
    return einsum("ij,jk->ik", weights.astype(vectors.dtype), vectors, jnp.float32)


def _mix(tiles: _Tiles, refs: _Operands, mixed_ref: Any, log_sums_ref: Any) -> None:
    held = _held(tiles)
    query = refs.query[held]

    def step(tile: Any, bias: jax.Array, totals: Any) -> Any:
        mixed, peaks, sums = totals
        scores = _scores(query, refs.key[tile], bias)
        higher = jnp.maximum(peaks, scores.max(1))
        weights, fade = jnp.exp2(scores - higher[:, None]), jnp.exp2(peaks - higher)
        mixed = mixed * fade[:, None] + _weighted(weights, refs.value[tile])
        return mixed, higher, sums * fade + weights.sum(1)

    zeros = jnp.zeros(tiles.held, jnp.float32)
    totals = jnp.zeros(query.shape, jnp.float32), zeros + _MASKED, zeros
    mixed, peaks, sums = _over_segments(tiles, refs, step, totals)
    mixed_ref[held] = (mixed * (1 / sums)[:, None]).astype(query.dtype)
    log_sums_ref[held] = peaks + jnp.log2(sums)


def _query_gradient(tiles: _Tiles, refs: _Operands, d_query_ref: Any) -> None:
    held = _held(tiles)
    query, d_mixed = refs.query[held], refs.d_mixed[held]
    log_sums, centres = refs.log_sums[held][:, None], refs.centres[held][:, None]

    def step(tile: Any, bias: jax.Array, d_query: jax.Array) -> jax.Array:
        key = refs.key[tile]
        weights = jnp.exp2(_scores(query, key, bias) - log_sums)
        return d_query + _weighted(weights * (_inner(d_mixed, refs.value[tile]) - centres), key)

    d_query = _over_segments(tiles, refs, step, jnp.zeros(query.shape, jnp.float32))
    d_query_ref[held] = d_query.astype(query.dtype)


def _key_gradients(tiles: _Tiles, refs: _Operands, d_key_ref: Any, d_value_ref: Any) -> None:
    """Here the bias, and so the scores, are [keys, queries]."""
    held = _held(tiles)
    key, value = refs.key[held], refs.value[held]

    def step(tile: Any, bias: jax.Array, totals: Any) -> Any:
        query, d_mixed = refs.query[tile], refs.d_mixed[tile]
        weights = jnp.exp2(_scores(key, query, bias) - refs.log_sums[tile][None])
        d_scores = weights * (_inner(value, d_mixed) - refs.centres[tile][None])
        return totals[0] + _weighted(d_scores, query), totals[1] + _weighted(weights, d_mixed)

    zeros = jnp.zeros(key.shape, jnp.float32)
    d_key, d_value = _over_segments(tiles, refs, step, (zeros, zeros))
    d_key_ref[held], d_value_ref[held] = d_key.astype(key.dtype), d_value.astype(key.dtype)


def _bias_gradient(tiles: _Tiles, interpret: bool, given: _Operands) -> jax.Array:
    """A program holds a tile of one head's bias, and sums over the rows that make use of it."""
    _, length, heads, _ = given.query.shape
    first_keys = jnp.arange(0, length, tiles.streamed)[:, None]
    starts = given.starts[:, :: tiles.held].T[:, None]
    ends = given.ends[:, tiles.held - 1 :: tiles.held].T[:, None]
    used = (first_keys < ends) & (first_keys + tiles.streamed > starts)

    def kernel(refs: _Operands, rows_ref: Any, counts_ref: Any, d_bias_ref: Any) -> None:
        i, j, head = map(pl.program_id, range(3))
        held, tile = _held(tiles), pl.ds(j * tiles.streamed, tiles.streamed)
        bias = refs.bias[head, held, tile]

        def add_row(number: jax.Array, d_bias: jax.Array) -> jax.Array:
            row = rows_ref[i, j, number]
            masked = _masked(bias, refs.starts[row, held], refs.ends[row, held], tile)
            scores = _scores(refs.query[row, held, head], refs.key[row, tile, head], masked)
            weights = jnp.exp2(scores - refs.log_sums[row, head, held][:, None])
            d_weights = _inner(refs.d_mixed[row, held, head], refs.value[row, tile, head])
            return d_bias + weights * (d_weights - refs.centres[row, head, held][:, None])

        zeros = jnp.zeros(bias.shape, jnp.float32)
        d_bias_ref[head, held, tile] = jax.lax.fori_loop(0, counts_ref[i, j], add_row, zeros)

    narrow = given._replace(bias=given.bias.astype(given.query.dtype))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(given.bias.shape, jnp.float32),
        grid=(*used.shape[:2], heads),
        compiler_params=triton.CompilerParams(num_warps=tiles.warps, num_stages=tiles.stages),
        interpret=interpret,
    )(narrow, jnp.argsort(~used), used.sum(-1))
