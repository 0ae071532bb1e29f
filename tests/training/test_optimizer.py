"""Any Optax transformation trains and resumes as it would if its state were never stored."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from etils import epath

from tests import programs
from unifiedqa_v2.model.stacks import stack, unstack
from unifiedqa_v2.storage.run_folder import RunFolder
from unifiedqa_v2.training.job import State
from unifiedqa_v2.training.optimizer import Optimizer
from unifiedqa_v2.training.progress import Progress
from unifiedqa_v2.training.saving import Saver

WARM_UP = optax.linear_schedule(0.0, 0.1, 4)


def smoothed_adamw(learning_rate):
    adamw = optax.adamw(learning_rate, mu_dtype="bfloat16")
    return optax.chain(adamw, optax.scale(1), optax.ema(0.5))


def clipped_lamb(learning_rate):
    return optax.chain(optax.clip_by_global_norm(1), optax.lamb(learning_rate, eps=0.1))


adafactor_with_momentum = functools.partial(optax.adafactor, momentum=0.9)


@pytest.mark.parametrize("make", [adafactor_with_momentum, smoothed_adamw, optax.sgd])
def test_the_whole_state_is_kept(make, tmp_path):
    expected = {"a/kernel": jnp.linspace(1, 2, 130 * 128).reshape(130, 128), "b": jnp.ones(3)}
    optimizer, transformation = Optimizer(make, WARM_UP), make(WARM_UP)
    state, theirs = State(expected, optimizer.init(expected)), transformation.init(expected)
    saver = Saver(RunFolder(epath.Path(tmp_path)), ())
    for step in range(1, 4):
        gradients = jax.tree.map(jnp.sin, expected)
        updates, theirs = transformation.update(gradients, theirs, expected)
        expected = optax.apply_updates(expected, updates)
        state = State(*optimizer.update(state.weights, gradients, state.optimizer))
        saver.save(state, Progress(step), lambda: None, wait=True)
        state, _ = saver.restore(jax.tree.map(jnp.zeros_like, state))
    assert state.optimizer["count"] == 3 and expected["b"][0] < 1
    jax.tree.map(np.testing.assert_array_equal, state.weights, expected)


@pytest.mark.parametrize(
    ("make", "per_array"), [(adafactor_with_momentum, True), (clipped_lamb, False)]
)
def test_stacking_the_layers_changes_no_update(make, per_array):
    rng = np.random.default_rng(0)
    # Eleven layers, which do not sort as their names do, each of its own size.
    weights = {f"a/layers_{n}/scale": rng.normal(0, 1 + n, 3) for n in range(11)}
    weights |= {f"b/layers_{n}/kernel": rng.normal(0, 1 + n, (130, 128)) for n in range(2)}
    weights = jax.tree.map(jnp.float32, weights | {"table": rng.normal(size=(5, 2))})
    optimizer = Optimizer(make, WARM_UP, per_array=per_array, averaging=0.9)

    @jax.jit
    def update(weights, state):
        return optimizer.update(weights, jax.tree.map(jnp.square, weights), state)

    expected = weights, optimizer.init(weights)
    stacked = [*map(stack, expected)]
    assert stacked[0].keys() == {"a/layers/scale", "b/layers/kernel", "table"}
    for _ in range(3):
        expected, stacked = update(*expected), update(*stacked)
    assert not np.allclose(expected[0]["table"], weights["table"])
    close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)
    jax.tree.map(close, tuple(map(unstack, stacked)), expected)


def test_our_adafactor_is_that_of_optax():
    weights = {
        "kernel": jnp.linspace(-1, 2, 130 * 128).reshape(130, 128),
        "tiny": jnp.full(3, 1e-5),
    }
    gradients = jax.tree.map(jnp.cos, weights)
    ours, theirs = programs.SETTINGS.make_optimizer(), Optimizer(optax.adafactor, lambda _: 1e-3)
    results = [x.update(weights, gradients, x.init(weights)) for x in (ours, theirs)]
    jax.tree.map(np.testing.assert_array_equal, *results)
