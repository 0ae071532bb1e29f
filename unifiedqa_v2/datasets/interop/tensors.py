"""Passes rows made in Python to tf.data in blocks, since a call for each row is far slower."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from unifiedqa_v2.datasets.prepared import BLOCK_SIZE

TEXT = tf.TensorSpec([], tf.string)
TEXTS = tf.TensorSpec([None], tf.string)
FLAG = tf.TensorSpec([], tf.bool)
NUMBER = tf.TensorSpec([], tf.int64)

# When shuffling, this many blocks are read in turn.
_OPEN_BLOCKS = 16


def dataset(
    rows_of: Callable[[int], Sequence[Mapping[str, Any]]],
    blocks: range,
    specs: Mapping[str, tf.TensorSpec],
    shuffle: bool,
    seed: int | None,
) -> tf.data.Dataset:
    """The rows of the blocks: in order, or in a new order at each pass that the seed decides."""

    def arrays(block: np.ndarray) -> list[np.ndarray]:
        rows = rows_of(int(block))
        result = []
        for name, spec in specs.items():
            cells = [row[name] if spec == TEXTS else (row[name],) for row in rows]
            values = [v.encode() if isinstance(v, str) else v for cell in cells for v in cell]
            result.append(np.array(values, spec.dtype.as_numpy_dtype))
            result.append(np.array([len(cell) for cell in cells], np.int64))
        return result

    def read(block: tf.Tensor) -> tf.data.Dataset:
        types = [dtype for spec in specs.values() for dtype in (spec.dtype, tf.int64)]
        flat = (tf.ensure_shape(t, [None]) for t in tf.numpy_function(arrays, [block], types))
        cells, listed = {}, {}
        for name, spec in specs.items():
            values, lengths = next(flat), next(flat)
            if spec == TEXTS:
                listed[name], cells[name] = values, (tf.cumsum(lengths, exclusive=True), lengths)
            else:
                cells[name] = values

        # Slices of a ragged tensor would make TensorFlow log pages of failed type inference.
        def with_lists(row: dict[str, Any]) -> dict[str, tf.Tensor]:
            spans = {name: row[name] for name in listed}
            return row | {name: listed[name][at : at + n] for name, (at, n) in spans.items()}

        return tf.data.Dataset.from_tensor_slices(cells).map(with_lists)

    order = tf.data.Dataset.range(blocks.start, blocks.stop)
    if not shuffle:
        return order.flat_map(read)
    rows = order.shuffle(max(len(blocks), 1), seed).interleave(read, _OPEN_BLOCKS)
    return rows.shuffle(_OPEN_BLOCKS * BLOCK_SIZE, seed)
