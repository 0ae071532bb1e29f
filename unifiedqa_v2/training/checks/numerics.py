"""The loss and gradients of a small model, computed in two ways that must agree."""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Execution, T5Config
from unifiedqa_v2.model.layout import Layout
from unifiedqa_v2.model.sharding import MeshShape, distribute, make_mesh, sharding
from unifiedqa_v2.model.stacks import unstack
from unifiedqa_v2.model.weights import Weights, weight_specs
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.hyperparameters import Hyperparameters
from unifiedqa_v2.training.job import State
from unifiedqa_v2.training.step import Batch, TrainStep
from unifiedqa_v2.training.stream import PackedRow, Segment

_SETTINGS = Hyperparameters(learning_rate=1e-3, dropout_rate=0.1, z_loss=1e-4, decay_rate=0.8)
_ROWS_IN_A_SHARD = 4
_TARGET_TOKENS = 8


class Difference(NamedTuple):
    """Both are relative. That of the gradients is the norm's, for the worst array."""

    loss: float
    gradients: float


# Another order of float32 sums moves a gradient by about 2e-6. Operands cut to TF32 must fail.
FLOAT32_TOLERANCE = Difference(loss=1e-5, gradients=1e-4)
# Sound bfloat16 moves a gradient by about 2%.
BFLOAT16_TOLERANCE = Difference(loss=5e-3, gradients=0.08)


class Outcome(NamedTuple):
    """Each device holds the whole of every array."""

    loss: jax.Array
    gradients: Weights


class SmallModel:
    """Has the run's heads and row length, so that it meets the run's kernels, and fits its mesh."""

    def __init__(self, like: T5Config, layout: Layout, length: int) -> None:
        self.layout, self.length, shape = layout, length, layout.mesh
        self.config = dataclasses.replace(
            like,
            emb_dim=math.lcm(128, shape.fsdp),
            num_heads=math.lcm(2, shape.model),
            mlp_dim=math.lcm(256, shape.model),
            vocab_size=math.lcm(256, shape.model),
            num_encoder_layers=2,
            num_decoder_layers=2,
            # At ReLU's kink, one rounding error would switch a whole term of the gradient.
            mlp_activations=("gelu", "linear"),
        )
        self.mesh = make_mesh(shape, jax.devices())
        rng = np.random.default_rng(0)
        self.rows = [self._row(rng) for _ in range(_ROWS_IN_A_SHARD * shape.batch_shards)]
        self.weights = {
            name: rng.normal(spec.stddev is None, spec.stddev or 0.1, spec.shape).astype("float32")
            for name, spec in weight_specs(self.config).items()
        }

    def plain(self) -> Outcome:
        """In float32 on this host's first device, with no option that saves time or memory."""
        mesh = make_mesh(MeshShape(), jax.local_devices()[:1])
        return self._differentiate(mesh, Execution(), self.layout.mesh.batch_shards)

    def sharded(self, dtype: str) -> Outcome:
        """As the run computes, but for the type. Its attention kernel may take no other."""
        execution = self.layout.execution
        if dtype != execution.precision:
            execution = dataclasses.replace(execution, dtype=dtype, mixed=False, attention="plain")
        return self._differentiate(self.mesh, execution, min(2, self.layout.microbatches))

    def stored_state(self) -> State:
        step = TrainStep(self.config, Execution(), _SETTINGS, self.mesh)
        return step.initial_state(self._weights_on(self.mesh))

    def _weights_on(self, mesh: Mesh) -> Weights:
        specs = weight_specs(self.config)
        return {name: distribute(x, mesh, *specs[name].axes) for name, x in self.weights.items()}

    def _row(self, rng: np.random.Generator) -> PackedRow:
        """Up to three examples of uneven lengths, and some padding."""
        longest = max(1, self.length // 3)
        lengths = rng.integers(math.ceil(longest / 2), longest + 1, min(3, self.length))
        return [
            Segment(rng.integers(2, 256, length), rng.integers(2, 256, _TARGET_TOKENS))
            for length in lengths
        ]

    def _differentiate(self, mesh: Mesh, execution: Execution, microbatches: int) -> Outcome:
        shards = mesh.size // mesh.shape["model"]
        shape = fit_shape([self.rows], length=self.length, microbatches=microbatches, shards=shards)
        batch = jax.tree.map(
            lambda array: distribute(array, mesh, None, "batch"), make_batch(self.rows, shape)
        )
        step = TrainStep(self.config, execution, _SETTINGS, mesh)
        weights = step.initial_state(self._weights_on(mesh)).weights

        def differentiate(weights: Weights, batch: Batch) -> Outcome:
            return Outcome(*step.loss_and_gradients(weights, batch, jax.random.key(0))[:2])

        with jax.set_mesh(mesh):
            loss, gradients = jax.jit(differentiate, out_shardings=sharding(mesh))(weights, batch)
        return Outcome(loss, unstack(gradients))


def compare(found: Outcome, expected: Outcome, tolerance: Difference) -> Difference:
    """Looks at the copy on each of this host's devices, and raises if one is too far off."""
    loss = _difference("the loss", found.loss, expected.loss, tolerance.loss)
    gradients = [
        _difference(f"the gradient of {name}", found.gradients[name], array, tolerance.gradients)
        for name, array in expected.gradients.items()
    ]
    return Difference(loss, max(gradients))


def _difference(what: str, found: jax.Array, expected: jax.Array, tolerance: float) -> float:
    wanted, worst = np.asarray(expected.addressable_data(0), float), 0.0
    for copy in found.addressable_shards:
        error = float(np.linalg.norm(np.asarray(copy.data) - wanted) / np.linalg.norm(wanted))
        # Written so that NaN fails.
        if not error <= tolerance:
            raise UserError(
                f"{what} on {copy.device} is off by {error:.1e}, where {tolerance:g} is allowed"
            )
        worst = max(worst, error)
    return worst
