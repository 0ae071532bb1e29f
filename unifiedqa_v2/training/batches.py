"""Arranges one step's rows for the devices: into microbatches and packs of a fixed shape."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from unifiedqa_v2.model.packing import (
    CHUNK_LENGTH,
    LONG_CHUNK_LENGTH,
    LONG_TARGETS,
    Inputs,
    pack_inputs,
    pack_targets,
)
from unifiedqa_v2.training.step import Batch
from unifiedqa_v2.training.stream import PackedRow, balance, chunks_needed

_MOST_ROWS_IN_PACK = 8
_GROWTH = 1.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchShape:
    microbatches: int
    packs: int
    rows: int
    length: int
    chunks: int
    chunk_length: int


def fit_shape(
    sample: Sequence[Sequence[PackedRow]], *, length: int, microbatches: int, shards: int
) -> BatchShape:
    """The smallest shape that holds each step in the sample, for this many shards of the batch."""
    counts = np.array([chunks_needed(row, 1) for step in sample for row in step])
    shard_rows = math.ceil(len(sample[0]) / (microbatches * shards))
    if counts.mean() > LONG_TARGETS:
        usual = CHUNK_LENGTH * math.ceil(np.quantile(counts, 0.9) / CHUNK_LENGTH)
        chunk_length = max(LONG_CHUNK_LENGTH, usual)
    else:
        chunk_length = CHUNK_LENGTH
    # Self-attention in the decoder spans a pack, so a pack's targets should stay few.
    most = max(1, min(_MOST_ROWS_IN_PACK, int(length / counts.mean())))
    rows = max(rows for rows in range(1, most + 1) if shard_rows % rows == 0)
    shape = BatchShape(
        microbatches=microbatches,
        packs=shards * shard_rows // rows,
        rows=rows,
        length=length,
        chunks=0,
        chunk_length=chunk_length,
    )
    # One chunk to spare keeps nearly every later step within the one compiled shape.
    return dataclasses.replace(shape, chunks=1 + max(_balance(step, shape)[1] for step in sample))


def make_batch(rows: Sequence[PackedRow], shape: BatchShape) -> Batch:
    """Nothing is cut: the rare step with more targets than the shape holds gets a larger one."""
    packs, needed = _balance(rows, shape)
    chunks = shape.chunks
    while chunks < needed:
        chunks = math.ceil(chunks * _GROWTH)

    row_ids = np.zeros((len(packs), shape.rows), np.int32)
    parts = []
    for number, pack in enumerate(packs):
        row_ids[number, : len(pack)] = pack
        inputs = [[x.inputs for x in rows[row]] for row in pack]
        targets = [list(enumerate((x.targets for x in rows[row]), 1)) for row in pack]
        parts.append(
            (
                pack_inputs(inputs, shape.rows, shape.length),
                pack_targets(targets, chunks, shape.chunk_length),
            )
        )
    stacked: tuple[Inputs, ...] = jax.tree.map(lambda *fields: np.stack(fields), *parts)
    batch = Batch._make([*stacked, row_ids, np.zeros(len(packs), bool)])
    return jax.tree.map(lambda x: x.reshape(shape.microbatches, shape.packs, *x.shape[1:]), batch)


def _balance(rows: Sequence[PackedRow], shape: BatchShape) -> tuple[list[list[int]], int]:
    needs = [chunks_needed(row, shape.chunk_length) for row in rows]
    return balance(needs, shape.microbatches * shape.packs, shape.rows)
