"""The compiled training step: loss, gradients over microbatches, and the update."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from unifiedqa_v2.model.config import Execution, T5Config
from unifiedqa_v2.model.dropout import Dropout
from unifiedqa_v2.model.lora import Lora
from unifiedqa_v2.model.packing import Inputs, Targets
from unifiedqa_v2.model.processor import training_options
from unifiedqa_v2.model.sharding import sharding
from unifiedqa_v2.model.stacks import stack, unstack
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.model.weights import Weights, abstract, abstract_weights, weight_specs
from unifiedqa_v2.training.hyperparameters import Hyperparameters
from unifiedqa_v2.training.job import Metrics, State
from unifiedqa_v2.training.optimizer import OptimizerState, shard_like_weights


class Batch(NamedTuple):
    """Every array starts with [microbatches, packs]."""

    inputs: Inputs
    targets: Targets
    # Each row's place in the global batch, which seeds its dropout.
    row_ids: Any
    # A process sets its own packs' to ask all processes to stop after the same step.
    stop: Any


def token_losses(logits: jax.Array, targets: Targets, settings: Hyperparameters) -> jax.Array:
    """As t5x's: the cross-entropy, and the z-loss that keeps logits near log-probabilities."""
    log_z = jax.nn.logsumexp(logits, -1)
    # A mask picks the gold logit, since a gather would all-gather a sharded vocabulary.
    is_gold = targets.decoder_target_tokens[..., None] == jnp.arange(logits.shape[-1])
    expected = jnp.sum(logits, -1, where=is_gold)
    if smoothing := settings.label_smoothing:
        other = smoothing / (logits.shape[-1] - 1)
        # Less the entropy of the smoothed targets, so that the best loss is still 0.
        entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(other)
        expected = (1 - smoothing - other) * expected + other * logits.sum(-1) + entropy
    return log_z - expected + settings.z_loss * log_z**2


class TrainStep:
    """With `scan_layers`, the state that it takes and gives is stacked, but not the stored one."""

    def __init__(
        self,
        config: T5Config,
        execution: Execution,
        hyperparameters: Hyperparameters,
        mesh: Mesh,
        *,
        steps: int | None = None,
        lora: Lora | None = None,
    ) -> None:
        """`steps` is the length of the run, over which the learning rate may decay.

        With `lora` the state's weights are adapters, and each call takes the `frozen` ones.
        """
        self.config = config
        self.execution = execution
        self.hyperparameters = hyperparameters
        self.mesh = mesh
        self.optimizer = hyperparameters.make_optimizer(steps, adapters=bool(lora))
        self.lora = lora

        weights: Any = abstract(lora.specs(config) if lora else weight_specs(config), mesh)
        frozen = abstract_weights(config, mesh, execution.operands) if lora else {}
        self.abstract_frozen = stack(frozen) if execution.scan_layers else frozen
        moments = jax.eval_shape(self.optimizer.init, weights)
        self.abstract_stored = State(weights, shard_like_weights(moments, weights, sharding(mesh)))
        self.abstract_state = self.abstract_stored
        if execution.scan_layers:
            self.abstract_state = State(*map(stack, self.abstract_stored))
        self._shardings = _shardings(self.abstract_state)
        is_on_cpu = mesh.devices.flat[0].platform == "cpu"
        self.jitted = jax.jit(
            self._update,
            donate_argnums=0,
            out_shardings=(self._shardings.optimizer, sharding(mesh), self._shardings.weights),
            compiler_options=training_options(execution.operands) if is_on_cpu else None,
        )

    def initial_state(self, weights: Weights) -> State:
        """Takes the weights over."""
        shardings = _shardings(self.abstract_stored.optimizer)
        moments = jax.jit(self.optimizer.init, out_shardings=shardings)(weights)
        return self.from_stored(State(weights, moments))

    def from_stored(self, state: State) -> State:
        """Takes the arrays over."""
        if not self.execution.scan_layers:
            return state
        return State(*(stack(part, delete=True) for part in state))

    def to_stored(self, state: State) -> State:
        """A copy, if the state is stacked. It takes the room that gradients have during a step."""
        return State(*map(unstack, state))

    def __call__(
        self, state: State, batch: Batch, seed: int, frozen: Weights | None = None
    ) -> tuple[State, Metrics]:
        with jax.set_mesh(self.mesh):
            optimizer, metrics, weights = self.jitted(state, batch, seed, frozen)
        return State(weights, optimizer), metrics

    def with_frozen(self, trained: Weights, frozen: Weights | None) -> Weights:
        return self.lora.apply(frozen or {}, trained) if self.lora else trained

    def loss_and_gradients(
        self, weights: Weights, batch: Batch, key: jax.Array, frozen: Weights | None = None
    ) -> tuple[jax.Array, Weights, jax.Array]:
        """The mean loss per target token of the whole batch, its gradient, and each token's."""
        settings = self.hyperparameters
        tokens = jnp.sum(batch.targets.decoder_segment_ids > 0)

        @functools.partial(jax.value_and_grad, has_aux=True)
        def differentiate(weights: Weights, microbatch: Batch) -> tuple[jax.Array, jax.Array]:
            inputs, targets, row_ids, _ = microbatch
            row_keys = jax.vmap(functools.partial(jax.random.fold_in, key))(row_ids.ravel())
            model = T5(self.config, self.with_frozen(weights, frozen), self.execution)
            dropout = Dropout(rate, row_keys) if (rate := settings.dropout_rate) else None
            losses = token_losses(model(inputs, targets, dropout), targets, settings)
            return jnp.sum(losses, where=targets.decoder_segment_ids > 0) / tokens, losses

        def accumulate(totals: Any, microbatch: Batch) -> tuple[Any, jax.Array]:
            (loss, losses), gradients = differentiate(weights, microbatch)
            loss, gradients = jax.tree.map(jnp.add, totals, (loss, gradients))
            if self.mesh.size > 1:
                gradients = jax.lax.with_sharding_constraint(gradients, self._shardings.weights)
            return (loss, gradients), losses

        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, weights)
        # One microbatch unrolls, and the sum with zeros then costs no memory.
        totals, losses = jax.lax.scan(accumulate, zeros, batch, unroll=len(batch.stop) == 1)
        return totals[0], totals[1], losses

    def _update(
        self, state: State, batch: Batch, seed: jax.Array, frozen: Weights | None = None
    ) -> tuple[OptimizerState, Metrics, Weights]:
        count = state.optimizer["count"]
        key = jax.random.fold_in(jax.random.key(seed), count)
        trained = self.optimizer.trained(*state)
        loss, gradients, losses = self.loss_and_gradients(trained, batch, key, frozen)
        norm = optax.tree.norm(gradients)
        # Here and not in the optimiser, which may update each array apart from the others.
        if largest := self.hyperparameters.max_gradient_norm:
            gradients = optax.tree.scale(largest / jnp.maximum(norm, largest), gradients)
        if self.mesh.size > self.mesh.shape["data"]:
            # Or XLA takes the norm while it updates each array, with a collective after each.
            count, norm = jax.lax.optimization_barrier((count, norm))
        optimizer = state.optimizer | {"count": count}
        weights, optimizer = self.optimizer.update(state.weights, gradients, optimizer)
        rate = jnp.float32(self.optimizer.schedule(count))
        # XLA merges collectives in the order of the results, until one needs an earlier one. So
        # with all the moments first, there are a few in all, and not two for each array.
        return optimizer, Metrics(loss, norm, jnp.any(batch.stop), rate, losses), weights


def _shardings(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding, arrays)
