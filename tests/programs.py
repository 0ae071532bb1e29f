"""A toy training step as the compiler gets it, for tests that read programs."""

import dataclasses

import jax
import numpy as np

from tests import support
from unifiedqa_v2.model.config import Execution
from unifiedqa_v2.model.sharding import MeshShape, make_mesh, sharding
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.hyperparameters import Hyperparameters
from unifiedqa_v2.training.step import TrainStep
from unifiedqa_v2.training.stream import Segment

SETTINGS = Hyperparameters(learning_rate=1e-3, dropout_rate=0.1, z_loss=1e-4, decay_rate=0.8)
# Between them they take every branch. A chunk of the head size makes the decoder project.
CHOICES = [
    {"attention": "plain", "chunk_length": 16},
    {"attention": "blocked", "scan_layers": True, "remat": True, "microbatches": 2},
    {"attention": "plain", "scan_layers": True},
]


def trace_step(
    config=support.TOY_CONFIG, shape=None, *, microbatches=1, chunk_length=8, **execution
):
    shape = shape or MeshShape()
    mesh = make_mesh(shape, jax.devices()[: shape.data * shape.weight_shards])
    step = TrainStep(config, Execution(**execution), SETTINGS, mesh)
    rows = [[Segment(np.ones(28, int), np.ones(12, int))]] * 32
    fitted = fit_shape([rows], length=28, microbatches=microbatches, shards=shape.batch_shards)
    batch = make_batch(rows, dataclasses.replace(fitted, chunk_length=chunk_length))
    batch = jax.device_put(batch, sharding(mesh, None, "batch"))
    with jax.set_mesh(mesh):
        return step.jitted.trace(step.abstract_state, batch, 0)
