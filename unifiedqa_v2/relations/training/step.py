"""A reader's compiled training step. Runs with like settings share it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from unifiedqa_v2.relations.models.features import Inputs
from unifiedqa_v2.relations.models.reader import Network, Weights, point, random_weights
from unifiedqa_v2.relations.training.config import Optimisation
from unifiedqa_v2.training.job import Metrics, State


class Batch(NamedTuple):
    inputs: Inputs
    starts: Any
    ends: Any
    # False for the rows that only make the batch divide among the devices.
    real: Any
    # A process sets its own rows' to ask all processes to stop after the same step.
    stop: Any


@functools.partial(jax.jit, static_argnums=(0, 1))
def initial_state(network: Network, settings: Optimisation, seed: int) -> State:
    """`weights` is the moving average, which answers. The optimiser holds those that it moves."""
    weights = random_weights(network, seed)
    return _state(weights, weights, _optimizer(settings).init(weights), jnp.int32(0))


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def train_step(
    network: Network, settings: Optimisation, state: State, batch: Batch, frozen: Any, seed: int
) -> tuple[State, Metrics]:
    trained, count = state.optimizer["trained"], state.optimizer["count"]
    rngs = {"dropout": jax.random.fold_in(jax.random.key(seed), count)}

    def mean_loss(weights: Weights) -> jax.Array:
        _, joint_B1T = point(network, weights, batch.inputs, frozen, batch.starts, rngs=rngs)
        gold = jnp.take_along_axis(joint_B1T[:, 0], batch.ends[:, None], 1)[:, 0]
        return -gold.mean(where=batch.real)

    loss, gradients = jax.value_and_grad(mean_loss)(trained)
    optimizer = _optimizer(settings)
    stored = state.optimizer["moments"]
    leaves = [stored[str(index)] for index in range(len(stored))]
    moments = jax.tree.unflatten(jax.tree.structure(optimizer.init(trained)), leaves)
    updates, moments = optimizer.update(gradients, moments, trained, value=loss)
    trained = optax.apply_updates(trained, updates)
    # The decay grows to its setting, so that a short run is not mostly its random start.
    decay = jnp.minimum(settings.averaging_decay, (1 + count) / (10 + count))
    averaged = optax.incremental_update(trained, state.weights, 1 - decay)
    metrics = Metrics(loss, optax.tree.norm(gradients), jnp.any(batch.stop))
    return _state(averaged, trained, moments, count + 1), metrics


def _state(averaged: Any, trained: Any, moments: Any, count: jax.Array) -> State:
    numbered = {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(moments))}
    return State(averaged, {"trained": trained, "moments": numbered, "count": count})


def _optimizer(settings: Optimisation) -> optax.GradientTransformationExtraArgs:
    if settings.optimizer == "adam":
        chain = [optax.adam(settings.learning_rate)]
    else:
        # TensorFlow's defaults, under which BiDAF's rate was chosen.
        chain = [optax.adadelta(settings.learning_rate, rho=0.95, eps=1e-8)]
    if settings.plateau_steps:
        chain.append(
            optax.contrib.reduce_on_plateau(
                factor=0.5, patience=1, accumulation_size=settings.plateau_steps, min_scale=0.1
            )
        )
    return optax.chain(*chain)
