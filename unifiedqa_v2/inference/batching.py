"""Runs the encoder over packed rows, and regroups its output by length for the decoder.

Every size comes from a short ladder, so that the number of compiled shapes is bounded.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from unifiedqa_v2.inference.programs import Memory, Programs
from unifiedqa_v2.model.packing import Tokens, best_fit, pack_inputs
from unifiedqa_v2.model.sharding import constrain

_SHORTEST_PACKED_ROW = 128
# Inputs are taken a round at a time, so memory stays flat and answers stream out.
ROUND_TOKENS = 120_000
ROUND_INPUTS = 4096
# What a round can come to with padding.
LARGEST_POOL = 2**18


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sizes:
    """How much work a shard of the batch takes at a time."""

    encoder_tokens: int
    decoder_rows: int
    scored_chunks: int


CPU_SIZES = Sizes(encoder_tokens=1024, decoder_rows=64, scored_chunks=32)
ACCELERATOR_SIZES = Sizes(encoder_tokens=8192, decoder_rows=256, scored_chunks=128)


def sizes_for(programs: Programs) -> Sizes:
    return CPU_SIZES if programs.on_cpu else ACCELERATOR_SIZES


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def padded_length(length: int) -> int:
    """64, 128, 256, 384, 512, 768, 1024, ..."""
    rounded = max(64, power_of_two(length))
    return rounded * 3 // 4 if 256 < length <= rounded * 3 // 4 else rounded


def padded_rows(rows: int, shards: int) -> int:
    """1, 4, 16, 32, 64, ... a shard. Below 16 rows, a step's time goes on reading the weights."""
    rounded = power_of_two(-(-rows // shards))
    return shards * (2 * rounded if rounded in (2, 8) else rounded)


def encode_in_groups(
    programs: Programs, inputs: Sequence[Tokens], beams: int = 1
) -> Iterator[tuple[list[int], Memory]]:
    """Groups of inputs of like length: their indices, and a memory whose first rows are theirs."""
    lengths = np.array([len(tokens) for tokens in inputs], np.int32)
    pool, starts = _encode(programs, inputs, lengths)
    order = np.argsort(-lengths, kind="stable")
    size = max(1, sizes_for(programs).decoder_rows * programs.shards // beams)
    for first in range(0, len(order), size):
        group = order[first : first + size]
        rows = np.resize(group, padded_rows(len(group), programs.shards))
        length = padded_length(int(lengths[group[0]]))
        yield group.tolist(), _unpack(pool, starts[rows], lengths[rows], length)


def _encode(
    programs: Programs, inputs: Sequence[Tokens], lengths: np.ndarray
) -> tuple[jax.Array, np.ndarray]:
    """A pool of encoded tokens, and where each input starts in it."""
    calls = list(_plan_calls(lengths, sizes_for(programs).encoder_tokens, programs.shards))
    total = sum(count * length for _, count, length in calls)
    pool = _empty_pool(
        1024 * power_of_two(-(-total // 1024)), programs.config.emb_dim, programs.dtype
    )
    starts = np.zeros_like(lengths)
    filled = 0
    for rows, count, length in calls:
        for number, row in enumerate(rows):
            starts[row] = filled + number * length + np.cumsum(lengths[row]) - lengths[row]
        packed = pack_inputs([[inputs[index] for index in row] for row in rows], count, length)
        pool = programs.encode_into(pool, filled, packed)
        filled += count * length
    return pool, starts


def _plan_calls(
    lengths: np.ndarray, tokens: int, shards: int
) -> Iterator[tuple[list[list[int]], int, int]]:
    """The rows of each call of the encoder, and the shape to pad them to."""
    if len(lengths) == 1:
        # Someone is waiting for this one, and nothing else can fill its row.
        yield [[0]], shards, -(-int(lengths[0]) // 32) * 32
        return
    by_length = collections.defaultdict(list)
    # Attention costs the square of a row's length, so a row is only as long as its longest needs.
    for row in best_fit(lengths, lambda first: padded_length(max(first, _SHORTEST_PACKED_ROW))):
        by_length[padded_length(int(lengths[row].sum()))].append(row)
    for length, rows in by_length.items():
        full = shards * max(1, tokens // length)
        for first in range(0, len(rows), full):
            part = rows[first : first + full]
            yield part, min(full, padded_rows(len(part), shards)), length


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty_pool(tokens: int, features: int, dtype: str) -> jax.Array:
    return constrain(jnp.zeros((tokens, features), dtype))


@functools.partial(jax.jit, static_argnums=3)
def _unpack(pool: jax.Array, starts: jax.Array, lengths: jax.Array, length: int) -> Memory:
    visible = jnp.arange(length) < lengths[:, None]
    encoded = pool[starts[:, None] + jnp.arange(length) * visible]
    return Memory(constrain(encoded, "batch"), constrain(visible[:, None, None], "batch"))
