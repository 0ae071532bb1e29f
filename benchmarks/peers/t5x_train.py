"""Training speed of stock t5x: its model, trainer and Adafactor, on seqio's packing."""

import pathlib
import tempfile
import time

import jax
import numpy as np
import seqio
import tensorflow as tf
from flax import traverse_util
from t5x import adafactor, models, partitioning, trainer, utils
from t5x.examples.t5 import network

from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.vocabulary import cut
from unifiedqa_v2.model.weights import weight_specs

LENGTHS = {"inputs": 512, "targets": 100}


def tokens_per_second(model: str, file: pathlib.Path, *, rows: int, steps: int) -> float:
    """Real input and target tokens a second, over `steps` steps after the one that compiles."""
    stored = open_model(model)
    first, *timed = _packed_batches(stored, file, rows, 1 + steps)
    with tempfile.TemporaryDirectory() as summaries:
        training = _trainer(stored, first, summaries)
        training.train(iter([first]), 1).result()
        start = time.perf_counter()
        training.train(iter(timed), steps).result()
        jax.block_until_ready(training.train_state)
        seconds = time.perf_counter() - start
        training.close()
    fields = ("encoder_segment_ids", "decoder_segment_ids")
    return sum(int(np.count_nonzero(batch[field])) for batch in timed for field in fields) / seconds


def _packed_batches(
    stored: StoredModel, file: pathlib.Path, rows: int, count: int
) -> list[dict[str, np.ndarray]]:
    """Made before the clock starts, so that t5x never waits for data."""
    with file.open(encoding="utf-8") as lines:
        columns = zip(*(line.rstrip("\n").split("\t") for line in lines), strict=True)
    features = {
        name: tf.ragged.constant([cut(ids, length) for ids in stored.vocabulary.encode(texts)])
        for (name, length), texts in zip(LENGTHS.items(), columns, strict=True)
    }
    examples = tf.data.Dataset.from_tensor_slices(features)
    # The map turns each ragged row into the plain tensor that seqio needs.
    examples = examples.map(lambda row: row).shuffle(len(examples), seed=0).repeat()
    packed = seqio.EncDecFeatureConverter(pack=True)(examples, LENGTHS)
    return list(packed.batch(rows).take(count).as_numpy_iterator())


def _trainer(stored: StoredModel, batch: dict[str, np.ndarray], summaries: str) -> trainer.Trainer:
    settable = network.T5Config.__dataclass_fields__
    sizes = {name: value for name, value in vars(stored.config).items() if name in settable}
    vocabulary = seqio.PassThroughVocabulary(stored.config.vocab_size)
    model = models.EncoderDecoderModel(
        network.Transformer(network.T5Config(**sizes, dtype="float32", dropout_rate=0.1)),
        vocabulary,
        vocabulary,
        adafactor.Adafactor(logical_factor_rules=adafactor.standard_logical_factor_rules()),
        z_loss=1e-4,
        loss_normalizing_factor="NUM_REAL_TARGET_TOKENS",
    )
    partitioner = partitioning.PjitPartitioner(num_partitions=1)
    shapes = {name: array.shape for name, array in batch.items()}
    initializer = utils.TrainStateInitializer(
        model.optimizer_def, model.get_initial_variables, shapes, partitioner
    )
    weights = {name: np.float32(stored.read(name, ())) for name in weight_specs(stored.config)}
    state = initializer.from_scratch(jax.random.PRNGKey(0))
    contents = state.state_dict() | {"target": traverse_util.unflatten_dict(weights, sep="/")}
    state = state.restore_state(contents)
    return trainer.Trainer(
        model,
        partitioner.move_params_to_devices(state, initializer.train_state_axes),
        partitioner,
        eval_names=[],
        summary_dir=summaries,
        train_state_axes=initializer.train_state_axes,
        rng=jax.random.PRNGKey(0),
        learning_rate_fn=utils.create_learning_rate_scheduler("constant", 0.001),
        num_microbatches=None,
    )
