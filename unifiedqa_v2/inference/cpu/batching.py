"""Runs the encoder over packed rows, and regroups its output by length for the decoder.

Every size is rounded up to one of a few, so that the number of compiled shapes is bounded.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from unifiedqa_v2.inference.accelerator.sizes import Limits, Sizer
from unifiedqa_v2.inference.backend import power_of_two
from unifiedqa_v2.inference.cpu.programs import Programs
from unifiedqa_v2.model.config import Execution, Lengths, T5Config
from unifiedqa_v2.model.memory import Memory, PaddedMemory, PooledMemory
from unifiedqa_v2.model.packing import Tokens, best_fit, pack_inputs
from unifiedqa_v2.model.sharding import constrain

_SHORTEST_PACKED_ROW = 128
_SINGLE_STEP = 32
_FEW_INPUTS = 16
# How much work a shard of the batch takes at a time.
ENCODER_TOKENS = 1024
_DECODER = Limits(slots=512)


def padded_length(length: int) -> int:
    """64, 128, 256, 384, 512, 768, 1024, ..."""
    rounded = max(64, power_of_two(length))
    return rounded * 3 // 4 if 256 < length <= rounded * 3 // 4 else rounded


def padded_rows(rows: int, shards: int) -> int:
    """1, 4, 8, 16, 32, 64, 128, 192, ... a shard. Fewer than 4 would save no time."""
    needed = -(-rows // shards)
    return shards * (4 if needed == 2 else min(power_of_two(needed), -(-needed // 64) * 64))


def decoder_rows(config: T5Config, execution: Execution, lengths: Lengths) -> int:
    """Fewer for a wide model, whose caches would otherwise take many gigabytes."""
    return Sizer(config, execution, 1, lengths, _DECODER).sizes(lengths.inputs).slots


def encoder_shapes(longest: int, shards: int) -> set[tuple[int, int]]:
    """The rows and the length of every call that the encoder can get."""
    steps = range(_SINGLE_STEP, longest + _SINGLE_STEP, _SINGLE_STEP)
    shapes = {(shards, length) for length in steps}
    for length in {padded_length(n + 1) for n in range(max(longest, _SHORTEST_PACKED_ROW))}:
        full = shards * max(1, ENCODER_TOKENS // length)
        shapes |= {(min(full, padded_rows(rows + 1, shards)), length) for rows in range(full)}
    return shapes


@dataclasses.dataclass(frozen=True)
class Encoded:
    """A group of inputs, as places in a pool of encoded tokens."""

    programs: Programs
    tokens: list[Tokens]
    pool: jax.Array
    starts: np.ndarray
    lengths: np.ndarray
    # The padded length of the longest.
    longest: int
    # Whether the decoder reads the pool in place, and not a padded copy.
    pooled: bool

    def __len__(self) -> int:
        return len(self.starts)

    def memory(self, inputs: np.ndarray) -> Memory:
        """A row for each of these inputs. An index of -1 is a row of padding."""
        starts, lengths = self.starts[inputs], self.lengths[inputs] * (inputs >= 0)
        if self.pooled:
            put = jax.device_put  # Once, not in the call of each layer.
            return PooledMemory(self.pool, put(starts), put(lengths), self.longest)
        return _unpack(self.pool, starts, lengths, self.longest)


def encode_in_groups(
    programs: Programs, inputs: Sequence[Tokens], limits: Lengths, beams: int = 1
) -> Iterator[tuple[list[int], Encoded]]:
    """Encodes all the inputs, and gives them in groups of like length, with their indices."""
    lengths = np.array([len(tokens) for tokens in inputs], np.int32)
    most = padded_length(limits.inputs)
    pool, starts = _encode(programs, inputs, lengths, most)
    order = np.argsort(-lengths, kind="stable")
    size = max(
        1, decoder_rows(programs.config, programs.execution, limits) * programs.shards // beams
    )
    # Reading in place takes three times as long to compile, and saves a few inputs no time.
    pooled = programs.on_one_device and (len(inputs) > _FEW_INPUTS or programs.has_reserved_pool)
    for first in range(0, len(order), size):
        group = order[first : first + size]
        # A pooled memory reads no padding, so one shape serves all the groups and rounds.
        longest = most if pooled else padded_length(int(lengths[group[0]]))
        tokens = [inputs[index] for index in group]
        yield (
            group.tolist(),
            Encoded(programs, tokens, pool, starts[group], lengths[group], longest, pooled),
        )


def _encode(
    programs: Programs, inputs: Sequence[Tokens], lengths: np.ndarray, spare: int
) -> tuple[jax.Array, np.ndarray]:
    """A pool of encoded tokens, and where each input starts in it."""
    calls = list(_plan_calls(lengths, ENCODER_TOKENS, programs.shards))
    needed = sum(count * length for _, count, length in calls) + spare
    pool = programs.take_pool(needed)
    starts = np.zeros_like(lengths)
    filled = 0
    for rows, count, length in calls:
        for number, row in enumerate(rows):
            starts[row] = filled + number * length + np.cumsum(lengths[row]) - lengths[row]
        packed = pack_inputs([[inputs[index] for index in row] for row in rows], count, length)
        pool = programs.encode_into(pool, filled, packed)
        filled += count * length
    programs.put_back(pool)
    return pool, starts


def _plan_calls(
    lengths: np.ndarray, tokens: int, shards: int
) -> Iterator[tuple[list[list[int]], int, int]]:
    """The rows of each call of the encoder, and the shape to pad them to."""
    if len(lengths) == 1:
        # Someone is waiting for this one, and nothing else can fill its row.
        yield [[0]], shards, -(-int(lengths[0]) // _SINGLE_STEP) * _SINGLE_STEP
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


@functools.partial(jax.jit, static_argnums=3)
def _unpack(pool: jax.Array, starts: jax.Array, lengths: jax.Array, length: int) -> PaddedMemory:
    visible = jnp.arange(length) < lengths[:, None]
    encoded = pool[starts[:, None] + jnp.arange(length) * visible]
    return PaddedMemory(constrain(encoded, "batch"), constrain(visible[:, None, None], "batch"))
