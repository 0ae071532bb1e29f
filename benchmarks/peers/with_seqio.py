"""A plain seqio Task over a two-column TSV, as the authors defined theirs."""

import functools
import itertools
from pathlib import Path

import seqio
import tensorflow as tf

from benchmarks.workload import INPUT_LENGTH, TARGET_LENGTH, timed
from unifiedqa_v2.tasks import output_features


def iterate(file: Path, examples: int) -> float:
    """Tokenised examples a second."""

    @seqio.map_over_dataset
    def split(line: tf.Tensor) -> dict[str, tf.Tensor]:
        columns = tf.strings.split(tf.strings.lower(line), "\t")
        return {"inputs": columns[0], "targets": columns[1]}

    steps = [split, seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim]
    task = seqio.Task(
        "plain", seqio.TextLineDataSource({"train": str(file)}), output_features(), steps
    )
    lengths = {"inputs": INPUT_LENGTH, "targets": TARGET_LENGTH}
    rows = task.get_dataset(lengths, "train", shuffle=False).as_numpy_iterator()
    next(rows)
    seconds, count = timed(functools.partial(sum, (1 for _ in itertools.islice(rows, examples))))
    return count / seconds
