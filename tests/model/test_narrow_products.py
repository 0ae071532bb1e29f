"""Operands in bfloat16 or int8, with float32 around them."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.model import processor, quantisation
from unifiedqa_v2.model.config import Execution
from unifiedqa_v2.model.linear import Linear
from unifiedqa_v2.model.sharding import MeshShape, make_mesh, sharding
from unifiedqa_v2.model.weights import random_weights
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.hyperparameters import Hyperparameters
from unifiedqa_v2.training.step import TrainStep
from unifiedqa_v2.training.stream import Segment

ROWS = list(support.questions(12, seed=9))


def error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("targets", [5, pytest.param(60, marks=pytest.mark.extra)])
def test_every_product_of_a_mixed_step_is_narrow_and_its_gradient_close(targets):
    mesh, rng = make_mesh(MeshShape(), jax.devices()[:1]), np.random.default_rng(0)
    config = dataclasses.replace(
        support.gated(support.TOY_CONFIG), num_encoder_layers=1, num_decoder_layers=1
    )
    rows = [[Segment(rng.integers(2, 64, 30), rng.integers(2, 64, targets))] for _ in range(2)]
    batch = make_batch(rows, fit_shape([rows], length=32, microbatches=1, shards=1))
    settings = Hyperparameters(learning_rate=0, dropout_rate=0, z_loss=0, decay_rate=0.8)
    arguments = random_weights(config, mesh, 0), batch, jax.random.key(0)
    exact, mixed = (
        jax.jit(
            TrainStep(
                config, Execution(mixed=x, attention="blocked"), settings, mesh
            ).loss_and_gradients
        )
        for x in (False, True)
    )
    products = re.findall(r"dot_general.*: \((.*)\) -> (.*)", mixed.lower(*arguments).as_text())
    assert len(products) > 40
    assert all(operands.count("xbf16>") == 2 and "xf32>" in result for operands, result in products)
    (true_loss, true, _), (loss, found, _) = exact(*arguments), mixed(*arguments)
    assert float(loss) == pytest.approx(float(true_loss), rel=2e-3)
    assert 0 < max(error(found[name], true[name]) for name in true) < 0.03


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_an_outlier_leaves_the_other_features_their_levels(platform):
    rng, mesh = np.random.default_rng(0), make_mesh(MeshShape(), jax.devices()[:1])
    x, kernel = rng.normal(size=(9, 192)).astype("f"), rng.normal(size=(192, 50)).astype("f")
    x[:, 3], x[0], kernel[:, 0], kernel[3] = 100, 0, 0, kernel[3] / 100
    placed = jax.device_put(kernel, sharding(mesh, "mlp", "embed"))
    quantised = quantisation.quantise("encoder/layers_0/mlp/wo/kernel", placed, "float32", platform)
    assert quantised.values.dtype == jnp.int8
    # With one scale for a token, 100 would round every other feature to 0 or 0.8: an error of 0.23.
    assert error(Linear(quantised)(jnp.asarray(x)), x @ kernel) < 0.08


@pytest.mark.parametrize(("dtype", "quantize"), [("mixed", None), ("float32", "int8")])
def test_answers_stay(toy_run, monkeypatch, dtype, quantize):
    exact = UnifiedQA.load(toy_run).answer_batch(ROWS)
    monkeypatch.setenv("UQA_CPU_DTYPE", dtype)
    model = UnifiedQA.load(toy_run, quantize=quantize)
    assert f"in {dtype}{' and int8' * bool(quantize)}," in model.describe()
    found = model.answer_batch(ROWS * 2)[:12]
    assert [x.answer for x in found] == [x.answer for x in exact]
    assert 0 < max(abs(x.score - y.score) for x, y in zip(found, exact, strict=True)) < 0.01


@pytest.mark.parametrize(
    ("flags", "speed_up", "expected"),
    [("avx2", None, "float32"), ("avx2 avx512_bf16", 2.0, "mixed"), ("amx_bf16", 1.1, "float32")],
)
def test_the_default_follows_the_processor(flags, speed_up, expected, monkeypatch, tmp_path):
    monkeypatch.delenv("UQA_CPU_DTYPE")
    monkeypatch.setenv("UQA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(processor, "_description", lambda: f"flags : {flags}")
    monkeypatch.setattr(
        processor, "_gains_from_bfloat16", processor._gains_from_bfloat16.__wrapped__
    )
    # A second trial would find this empty.
    monkeypatch.setattr(processor, "_speed_up", [speed_up].pop)
    assert processor.default_dtype() == processor.default_dtype() == expected


@pytest.mark.parametrize(
    ("flags", "operands", "without_ynnpack"),
    [
        ("avx2", "float32", True),
        ("avx2", "bfloat16", False),
        ("avx2 avx512f", "float32", False),
        ("asimd", "float32", False),
    ],
)
def test_xla_takes_each_processors_options(flags, operands, without_ynnpack, monkeypatch):
    monkeypatch.setattr(processor, "_description", lambda: f"flags : {flags}")
    options = processor.training_options(operands)
    matrix = np.ones((256, 256), np.float32)
    program = jax.jit(jnp.matmul, compiler_options=options).lower(matrix, matrix).compile()
    assert ("ynn_fusion" not in program.as_text()) == without_ynnpack
