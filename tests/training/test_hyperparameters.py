"""The optimiser, the schedule and the loss, as gin sets them."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from etils import epath

from tests import support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.chips import CHIPS
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.packing import Targets
from unifiedqa_v2.model.sharding import sharding
from unifiedqa_v2.model.weights import abstract_weights
from unifiedqa_v2.storage.run_folder import RunFolder
from unifiedqa_v2.training.optimizer import shard_like_weights
from unifiedqa_v2.training.plan import Plan, planned_machine
from unifiedqa_v2.training.step import token_losses

WEIGHTS = {"kernel": jnp.linspace(-1, 2, 12).reshape(3, 4)}
GRADIENTS = jax.tree.map(jnp.cos, WEIGHTS)


def configured(*bindings):
    return support.training_config("models/tiny.gin", bindings=bindings, MIXTURE_OR_TASK_NAME="-")


def optimizer(*bindings):
    return configured(*bindings).hyperparameters.make_optimizer(steps=8)


def trained(optimizer, steps=2):
    weights, state = WEIGHTS, optimizer.init(WEIGHTS)
    for _ in range(steps):
        weights, state = optimizer.update(weights, GRADIENTS, state)
    return weights["kernel"]


@pytest.mark.parametrize(
    ("decay", "after_warm_up"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, 0.853553, 0.5, 0.146447]),
        ("rsqrt", [(4 / step) ** 0.5 for step in (5, 6, 7, 8)]),
    ],
)
def test_the_rate_warms_up_and_decays(decay, after_warm_up):
    chosen = optimizer("LEARNING_RATE=1", "WARMUP_STEPS=4", f"LEARNING_RATE_DECAY={decay}")
    expected = [0.25, 0.5, 0.75, 1, *after_warm_up]
    np.testing.assert_allclose(chosen.schedule(jnp.arange(8)), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("bindings", "theirs"),
    [
        (["OPTIMIZER=adamw", "WEIGHT_DECAY=0.5"], optax.adamw(0.1, weight_decay=0.5)),
        (["WEIGHT_DECAY=0.5"], optax.adafactor(0.1, weight_decay_rate=0.05)),
        (["OPTIMIZER=@optax.sgd", "optax.sgd.momentum=0.5"], optax.sgd(0.1, 0.5)),
        (
            [
                "OPTIMIZER=@optax.sgd",
                "LEARNING_RATE=@optax.exponential_decay()",
                "exponential_decay.init_value=0.1",
                "exponential_decay.transition_steps=1",
                "exponential_decay.decay_rate=0.5",
            ],
            optax.sgd(lambda step: 0.1 * 0.5**step),
        ),
    ],
)
def test_an_optimiser_moves_the_weights_as_optax_does(bindings, theirs):
    weights, state = WEIGHTS, theirs.init(WEIGHTS)
    for _ in range(2):
        updates, state = theirs.update(GRADIENTS, state, weights)
        weights = optax.apply_updates(weights, updates)
    ours = trained(optimizer("LEARNING_RATE=0.1", *bindings))
    np.testing.assert_allclose(ours, weights["kernel"], rtol=1e-5)


def test_the_weights_are_the_average_of_those_that_are_trained():
    settings = ["OPTIMIZER=@optax.sgd", "LEARNING_RATE=1"]
    first, second = (trained(optimizer(*settings), steps) for steps in (1, 2))
    # The decay is 0.1 in the first step, and has reached its setting in the second.
    expected = 0.15 * (0.1 * WEIGHTS["kernel"] + 0.9 * first) + 0.85 * second
    averaged = trained(optimizer(*settings, "WEIGHT_AVERAGING=0.15"))
    np.testing.assert_allclose(averaged, expected, rtol=1e-5)


def test_smoothed_losses_are_the_divergence_from_smoothed_targets():
    logits, gold = jnp.sin(jnp.arange(10.0)).reshape(2, 5), np.array([3, 0])
    settings = configured("LABEL_SMOOTHING=0.2", "Z_LOSS=0").hyperparameters
    found = token_losses(logits, Targets(gold, *[None] * 4), settings)
    smoothed = np.where(np.eye(5)[gold], 0.8, 0.05)
    expected = optax.kl_divergence(jax.nn.log_softmax(logits), smoothed)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["OPTIMIZER=adam"], "OPTIMIZER must be 'adafactor' or 'adamw' or be a function"),
        (["OPTIMIZER=@optax.lion"], "set LEARNING_RATE for lion"),
        (["OPTIMIZER=@optax.sgd", "WEIGHT_DECAY=0.1"], "bind sgd.weight_decay"),
        (["OPTIMIZER=@optax.lbfgs", "LEARNING_RATE=1"], "OPTIMIZER or LEARNING_RATE cannot be"),
        (["LEARNING_RATE=@optax.cosine_decay_schedule()"], "missing 2 required"),
        (["LEARNING_RATE=@optax.constant_schedule", "WARMUP_STEPS=5"], "leave out WARMUP_STEPS"),
        (["optax.adamw.b1=0.8", "OPTIMIZER=adamw"], "optax.adamw.b1"),
        (["LEARNING_RATE_DECAY=rsqrt"], "falls from WARMUP_STEPS"),
        (["LEARNING_RATE_DECAY=exponential"], "not one of constant, linear"),
        (["LABEL_SMOOTHING=1"], "LABEL_SMOOTHING must be less than 1"),
        (["LORA_ALPHA=8"], "need --lora-rank"),
        (["LORA_RANK=4", "LORA_TARGETS=q"], "must be some of query"),
    ],
)
def test_a_setting_that_would_do_nothing_or_fail_later_is_refused(bindings, message):
    with pytest.raises(UserError, match=message):
        config = configured(*bindings)
        config.trained(config.architecture)


def test_the_plan_counts_the_state():
    def memory(*bindings):
        run = support.training_config(
            "models/base.gin", bindings=bindings, MIXTURE_OR_TASK_NAME="-", BATCH_SIZE=1
        )
        return Plan(run, planned_machine(CHIPS["h100"], 1)).cost.memory_bytes

    assert memory("OPTIMIZER=adamw") - memory() == 8 * 222_903_552


def test_the_state_is_sharded_like_its_weights():
    mesh = jax.sharding.AbstractMesh((1, 2, 2), ("data", "fsdp", "model"))
    weights = abstract_weights(support.TOY_CONFIG, mesh)
    state = jax.eval_shape(optimizer("OPTIMIZER=adamw", "WEIGHT_AVERAGING=0.9").init, weights)
    state = shard_like_weights(state, weights, sharding(mesh))
    for field in ("mu", "nu", "unaveraged"):
        assert all(state[field][name].sharding == x.sharding for name, x in weights.items())


def test_a_run_with_every_setting_resumes_exactly(train_command, toy_file, tmp_path):
    other = support.write_questions(tmp_path / "other.jsonl", 50, seed=1)
    settings = [
        *("OPTIMIZER=adamw", "WARMUP_STEPS=3", "LEARNING_RATE_DECAY=cosine", "WEIGHT_DECAY=0.1"),
        *("MAX_GRADIENT_NORM=1", "LABEL_SMOOTHING=0.1", "WEIGHT_AVERAGING=0.9", "KEPT_STEPS=3"),
        *("SHUFFLE_OPTIONS=True", "TASK_RATES={'other*': 3}"),
    ]
    flags = [other, *(f"--gin.{setting}" for setting in settings), "--log-every", 2]

    def train(run, *more, expect=0):
        return support.uqa_in_process(*train_command(run, *flags, *more, steps=6), expect=expect)

    def losses(run):
        lines = support.read_lines(run / "metrics.jsonl")
        return [{name: x[name] for name in x if name.startswith(("loss", "learn"))} for x in lines]

    train(whole := tmp_path / "whole")
    resumed = shutil.copytree(whole, tmp_path / "resumed", ignore=shutil.ignore_patterns("6"))
    assert (
        "optimizer name was adamw" in train(resumed, "--gin.OPTIMIZER=adafactor", expect=2).stderr
    )
    assert "Resuming at step 3" in train(resumed).stderr
    assert losses(resumed) == losses(whole)
    first, second = (open_model(run).checksums for run in (whole, resumed))
    assert first == second
    for line in losses(whole):
        own = line["loss/toy.jsonl"], line["loss/other.jsonl"]
        assert min(own) < line["loss"] < max(own)
    assert losses(whole)[0]["learning_rate"] == pytest.approx(0.001 * 2 / 3)
    assert RunFolder(epath.Path(whole)).manifest()["data"]["other.jsonl"]["rate"] == 0.75
