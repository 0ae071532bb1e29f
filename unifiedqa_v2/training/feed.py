"""Builds batches, and prefetches them on a thread."""

import itertools
from collections.abc import Iterator

import grain
import numpy as np

from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.costs import EVERY_WEIGHT, Trained
from unifiedqa_v2.model.layout import Layout
from unifiedqa_v2.model.weights import forward_operations
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.job import StepData
from unifiedqa_v2.training.step import Batch
from unifiedqa_v2.training.stream import PackedRow, Position, RowStream

# Enough batches to cover the packing of the stream's next buffer.
_BATCHES_AHEAD = 16
_SAMPLED_ROWS = 3072
# Limits the sample of a small dataset. Another limit would give stored runs other batch shapes.
_SAMPLED_BUFFERS = 32
_FEWEST_SAMPLED_STEPS = 8


def feed(
    stream: RowStream,
    model: T5Config,
    layout: Layout,
    start: Position,
    trained: Trained = EVERY_WEIGHT,
) -> Iterator[StepData]:
    # Sampled from the stream's beginning, so that a resumed run computes with the same shapes.
    sampled_rows = min(_SAMPLED_ROWS, _SAMPLED_BUFFERS * len(stream.buffer(0)))
    sampled = max(_FEWEST_SAMPLED_STEPS, sampled_rows // stream.rows)
    shape = fit_shape(
        [rows for rows, _ in itertools.islice(stream.steps(Position()), sampled)],
        length=stream.length,
        microbatches=layout.microbatches,
        shards=layout.mesh.batch_shards,
    )
    steps = stream.steps(start)

    def build(_: int) -> StepData:
        rows, following = next(steps)
        batch = make_batch(rows, shape)
        inputs = int((batch.inputs.encoder_segment_ids > 0).sum())
        targets = int((batch.targets.decoder_segment_ids > 0).sum())
        facts = {
            "examples": sum(map(len, rows)),
            "encoder_fill": inputs / (stream.rows * stream.length),
            "decoder_fill": targets / batch.targets.decoder_segment_ids.size,
        }
        lengths = np.array([(len(x.inputs), len(x.targets)) for row in rows for x in row])
        operations = trained.passes * forward_operations(model, *lengths.T)
        tasks = _tasks_of_targets(rows, batch)
        return StepData(batch, following, inputs + targets, targets, facts, operations, tasks)

    # With one thread, Grain builds them in order.
    prefetching = grain.ReadOptions(num_threads=1, prefetch_buffer_size=_BATCHES_AHEAD)
    return iter(grain.MapDataset.range(1).repeat().map(build).to_iter_dataset(prefetching))


def _tasks_of_targets(rows: list[PackedRow], batch: Batch) -> np.ndarray:
    by_segment = np.full((len(rows), 1 + max(map(len, rows))), -1)
    for number, row in enumerate(rows):
        by_segment[number, 1 : 1 + len(row)] = [segment.task for segment in row]
    rows_of_chunks = np.take_along_axis(batch.row_ids, batch.targets.rows, -1)
    return by_segment[rows_of_chunks[..., None], batch.targets.decoder_segment_ids]
