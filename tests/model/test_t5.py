"""Properties of the model that need no reference."""

import dataclasses

import jax
import numpy as np
import pytest

from tests import support
from unifiedqa_v2.model.config import Execution
from unifiedqa_v2.model.dropout import Dropout, encoder_masks
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.stacks import stack, unstack
from unifiedqa_v2.model.weights import random_weights
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.hyperparameters import Hyperparameters
from unifiedqa_v2.training.step import TrainStep
from unifiedqa_v2.training.stream import Segment

# As at 3B and 11B, the heads together are wider than the model.
CONFIG = dataclasses.replace(support.TOY_CONFIG, vocab_size=50)
_rng = np.random.default_rng(0)
ROWS = [
    [Segment(*(_rng.integers(1, 50, size) for size in sizes)) for sizes in row]
    for row in [[(9, 3), (20, 11), (3, 1)], [(32, 2)], [(5, 7), (5, 2)], [(17, 12), (14, 4)]]
]


def loss_and_gradients(rows=ROWS, *, dropout=0.0, microbatches=1, chunk_length=None, **execution):
    mesh = make_mesh(MeshShape(), jax.devices()[:1])
    settings = Hyperparameters(learning_rate=0, dropout_rate=dropout, z_loss=1e-4, decay_rate=0.8)
    step = TrainStep(CONFIG, Execution(**execution), settings, mesh)
    shape = fit_shape([rows], length=32, microbatches=microbatches, shards=1)
    if chunk_length:
        shape = dataclasses.replace(shape, chunk_length=chunk_length)
    weights = random_weights(CONFIG, mesh, seed=0)
    weights = stack(weights) if step.execution.scan_layers else weights
    run = jax.jit(step.loss_and_gradients)
    loss, gradients, _ = run(weights, make_batch(rows, shape), jax.random.key(0))
    return jax.device_get((loss, unstack(gradients)))


def assert_same(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def with_dropout():
    return loss_and_gradients(dropout=0.1)


def test_a_packed_batch_equals_its_examples_one_by_one(with_dropout):
    alone = [[example] for row in ROWS for example in row]
    packed = loss_and_gradients()
    assert_same(packed, loss_and_gradients(alone, microbatches=len(alone)))
    assert abs(packed[0] - with_dropout[0]) > 1e-3


@pytest.mark.parametrize(
    "choice",
    [
        {"remat": True, "scan_layers": True, "attention": "blocked"},
        # Three does not divide the rows. A chunk of the head size makes the decoder project.
        {"microbatches": 3, "chunk_length": 16, "remat": True},
    ],
    ids=str,
)
def test_no_choice_of_execution_changes_the_result_or_the_dropout(choice, with_dropout):
    assert_same(loss_and_gradients(dropout=0.1, **choice), with_dropout)


def test_bfloat16_keeps_float32_gradients_near_the_true_ones(with_dropout):
    loss, gradients = loss_and_gradients(dropout=0.1, dtype="bfloat16", scan_layers=True)
    assert {gradient.dtype for gradient in gradients.values()} == {np.dtype("float32")}
    assert loss == pytest.approx(with_dropout[0], rel=1e-2) and loss != with_dropout[0]
    flat, true = (
        np.concatenate([*map(np.ravel, g.values())]) for g in (gradients, with_dropout[1])
    )
    assert flat @ true > 0.99 * np.linalg.norm(flat) * np.linalg.norm(true)


def test_dropout_is_shared_along_a_row_and_keeps_the_mean():
    masks = encoder_masks(
        Dropout(0.1, jax.random.split(jax.random.key(0), 64)), CONFIG, "float32", 32
    )
    first, second = masks.layers["hidden"]
    assert first.shape == (64, 1, 40) and masks.layers["keys"].shape == (2, 64, 2, 32, 1)
    assert not np.array_equal(first, second)
    assert np.mean(masks.last == 0) == pytest.approx(0.1, abs=0.01)
    assert np.mean(masks.last) == pytest.approx(1, abs=0.01)
