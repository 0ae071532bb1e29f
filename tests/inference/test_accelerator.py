"""The backend for GPUs and TPUs, run on a CPU with toy sizes."""

import collections
import json
import math
import os
import subprocess
import sys
from typing import NamedTuple

import jax
import numpy as np
import pytest

from benchmarks.gpu import random_pairs
from benchmarks.random_model import architecture
from tests import support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.inference import stages
from unifiedqa_v2.inference.accelerator import pool
from unifiedqa_v2.inference.accelerator.sizes import LIMITS, Limits, Sizer
from unifiedqa_v2.inference.engine import Engine
from unifiedqa_v2.inference.footprint import working_bytes
from unifiedqa_v2.model.config import Execution, Lengths
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.quantisation import is_quantised, quantise
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.weights import count_parameters, random_weights, weight_specs

TOY_LIMITS = Limits(pool_tokens=2048, encoder_tokens=128, slots=8, few_slots=2, queue=64)
BFLOAT16 = Execution(dtype="bfloat16")


class Input(NamedTuple):
    tokens: list[int]


def inputs_of(lengths):
    rng = np.random.default_rng(0)
    return [Input([*rng.integers(2, 64, length - 1).tolist(), 1]) for length in lengths]


@pytest.fixture
def engines(monkeypatch):
    """With the CPU's backend and the accelerators', on the same weights."""
    config, mesh = support.gated(support.TOY_CONFIG), make_mesh(MeshShape(), jax.devices()[:1])
    arguments = config, random_weights(config, mesh, 0), Execution(), mesh, Lengths(32, 12)
    reference = Engine(*arguments)
    monkeypatch.setitem(LIMITS, "cpu", TOY_LIMITS)
    return lambda: (reference, Engine(*arguments))


def candidates(items, _):
    """None, or many: some hold an end token in the middle, and some have none."""
    return [[x.tokens[:5], x.tokens[-2:] * 2, x.tokens, [1]] * (len(x.tokens) % 2) for x in items]


@pytest.mark.parametrize(
    ("lengths", "beams"),
    # Each of 17 takes a row of its own, so the first round overflows the pool.
    [([17] * 70 + [*range(1, 40)], 1), ([9], 1), ([5, 30, 12, 40], 3), ([5], 9)],
    ids=["rounds", "one", "beams", "more beams than slots"],
)
def test_results_are_those_of_the_cpus_backend(lengths, beams, engines):
    reference, engine = engines()
    engine.backend.round_inputs = 80
    inputs = inputs_of(lengths)
    options = {"beams": beams} if beams > 1 else {"candidates": candidates}
    expected, outputs = (list(x.run(inputs, **options)) for x in (reference, engine))
    for output, wanted in zip(outputs, expected, strict=True):
        assert (output.input, output.cut) == (wanted.input, wanted.cut)
        tokens, scores, _ = zip(*output.generations, strict=True)
        assert list(tokens) == [one.tokens for one in wanted.generations]
        assert scores == pytest.approx([x.log_probability for x in wanted.generations], abs=1e-4)
        assert output.log_likelihoods == pytest.approx(wanted.log_likelihoods, abs=1e-4)
    if len(inputs) > 100:
        assert {12} < {len(output.generations[0].tokens) for output in outputs}


def test_an_input_that_needs_no_text_is_only_scored_and_changes_no_other(engines):
    inputs, needed = inputs_of([5, 9, 12, 7]), [True, False, True, False]
    for engine in engines():
        whole = engine.run(inputs, candidates=candidates)
        some = engine.run(inputs, candidates=candidates, needs_text=lambda x: x in inputs[::2])
        for output, wanted, is_needed in zip(some, whole, needed, strict=True):
            texts = [[x.tokens for x in one.generations] for one in (output, wanted)]
            assert texts[0] == texts[1] * is_needed
            assert output.log_likelihoods == pytest.approx(wanted.log_likelihoods, abs=1e-4)
        with jax.set_mesh(engine.mesh):
            _, group = next(engine.backend.encode([x.tokens for x in inputs], 1))
            assert [len(x.tokens) for x in group.greedy(np.array([1, 3, 2, 5]))] == [1, 3, 2, 5]


def test_a_round_takes_a_dispatch_a_layer_to_encode_and_two_to_decode(engines, monkeypatch):
    calls, compile_ = collections.Counter(), stages._compile

    def counting(function, *options):
        def run(*arguments):
            calls[function.__name__] += 1
            return compile_(function, *options)(*arguments)

        return run

    monkeypatch.setattr(stages, "_compile", counting)
    list(engines()[1].run(inputs_of([20] * 50)))
    assert (calls["_encode_rows"], calls["_work_through"], calls["_step"]) == (2, 2, 0)


def test_only_one_round_is_read_ahead(engines):
    _, engine = engines()
    inputs = iter(inputs_of([20] * 500))
    next(engine.run(inputs))
    assert 500 - len(list(inputs)) == 2 * engine.backend.round_inputs


def test_shards_share_the_work_and_send_no_encoded_token():
    program = """
import json
from benchmarks.answering_shards import Limits, survey
limits = Limits(pool_tokens=2**15, encoder_tokens=2**10, slots=16, few_slots=4, queue=256)
print(json.dumps(survey(limits)._asdict()))
"""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    found = json.loads(subprocess.check_output([sys.executable, "-c", program], env=env))
    assert found["questions"] > 4 * 130
    assert found["pool_tokens"] == 2**15
    assert min(found["encoder_fill"]) > 0.9 and min(found["decoder_fill"]) > 0.5
    # The one flag that says whether any shard has more to write.
    assert found["collectives"] == {"_work_through": [["all-reduce", 1]]}


def test_a_round_of_11b_fills_64_devices():
    sizes = Sizer(architecture("models/11b.gin"), BFLOAT16, 1, Lengths(), Limits()).sizes(512)
    lengths = np.tile([len(tokens) for tokens, _ in random_pairs(2300)], 64)
    [placement] = pool.place(lengths, sizes, 64)
    questions = [sum(map(len, rows)) for rows in placement]
    assert {len(rows) // sizes.encoder_rows for rows in placement} <= set(range(100, 128))
    assert max(questions) - min(questions) < 0.02 * min(questions)


@pytest.mark.parametrize("model", ["11b", "flan_xxl"])
@pytest.mark.parametrize("lengths", [Lengths(), Lengths(1024, 1024)])
def test_11b_is_sized_to_answer_within_32_gb(model, lengths):
    config = architecture(f"models/{model}.gin")
    working = working_bytes(config, BFLOAT16, MeshShape(), lengths, "gpu")
    assert 2 * count_parameters(config) + working < 30e9


def test_11b_in_int8_answers_within_16_gb():
    config, execution = architecture("models/11b.gin"), Execution(dtype="bfloat16", quantize="int8")
    specs = weight_specs(config).items()
    weights = sum((1 if is_quantised(name) else 2) * math.prod(spec.shape) for name, spec in specs)
    assert weights + working_bytes(config, execution, MeshShape(), Lengths(), "gpu") < 0.9 * 16e9


def test_int8_and_a_warm_up_on_the_accelerators_programs(toy_run, monkeypatch, caplog):
    monkeypatch.setitem(LIMITS, "cpu", TOY_LIMITS)
    as_on_a_gpu = lambda name, kernel, dtype, _: quantise(name, kernel, dtype, "gpu")  # noqa: E731
    monkeypatch.setattr("unifiedqa_v2.model.weights.quantise", as_on_a_gpu)
    model = UnifiedQA.load(toy_run, overrides=Overrides(dtype="bfloat16"), quantize="int8")
    model.engine.warm_up()
    with jax.log_compiles():
        for rows in ([*support.questions(count)] for count in (1, 5, 20)):
            assert [x.answer for x in model.answer_batch(rows)] == [x["answer"] for x in rows]
    assert [line[:200] for line in caplog.messages if line.startswith("Compiling")] == []
