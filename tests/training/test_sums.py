"""In bfloat16, a step still sums over tokens, layers, microbatches and devices in float32."""

import collections
import dataclasses
import os
import pathlib
import re
import subprocess
import sys

import jax
import jax.extend.core as core
import numpy as np
import pytest

from tests import programs, support
from unifiedqa_v2.model.config import Execution
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.weights import EMBEDDING, weight_specs
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.step import TrainStep
from unifiedqa_v2.training.stream import Segment

REDUCTIONS = {"scatter-add", "reduce_sum", "reduce_window_sum", "cumsum", "psum", "reduce_scatter"}
ADDITIONS = {"add", "add_any"}
# An attention layer's input gets a gradient from each of the query, the key and the value.
MOST_TERMS = 3
SHALLOW = dataclasses.replace(support.TOY_CONFIG, num_encoder_layers=1, num_decoder_layers=1)


def narrow_sums(jaxpr):
    """The reductions, long chains of additions and loops' running totals that are in bfloat16."""
    readers = collections.defaultdict(list)
    for equation in jaxpr.eqns:
        for operand in filter(is_narrow, equation.invars):
            readers[operand].append(equation.primitive.name)

    terms = {}
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in REDUCTIONS and is_narrow(equation.outvars[0]):
            yield f"{name} into {equation.outvars[0].aval}"
        if name in ADDITIONS and is_narrow(total := equation.outvars[0]):
            # A value that something else reads, as a layer reads the residual, is an activation.
            parts = filter(is_narrow, equation.invars)
            terms[total] = sum(terms.get(x, 1) if len(readers[x]) == 1 else 1 for x in parts)
            if terms[total] > MOST_TERMS:
                yield f"{terms[total]} terms added into {total.aval}"
        for inner in core.jaxprs_in_params(equation.params):
            yield from narrow_sums(inner)
            if name in ("scan", "while"):
                yield from running_totals(inner)


def running_totals(body):
    for value in filter(is_narrow, body.invars):
        readers = [equation for equation in body.eqns if any(x is value for x in equation.invars)]
        if readers and all(reader.primitive.name in ADDITIONS for reader in readers):
            yield f"a loop's total of {value.aval}"


def is_narrow(value):
    return isinstance(value, core.Var) and getattr(value.aval, "dtype", None) == "bfloat16"


@pytest.mark.parametrize("choice", programs.CHOICES, ids=str)
def test_nothing_accumulates_in_bfloat16_on_one_device(choice):
    deep = dataclasses.replace(support.TOY_CONFIG, num_decoder_layers=MOST_TERMS + 1)
    traced = programs.trace_step(deep, dtype="bfloat16", **choice)
    assert list(narrow_sums(traced.jaxpr.jaxpr)) == []


def dump_partitioned_step(shape, choice, folder):
    """Dumped before the CPU's passes widen its collectives, which an accelerator's need not do."""
    lowered = programs.trace_step(SHALLOW, shape, dtype="bfloat16", **choice).lower()
    dump = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": "spmd-partitioning"}
    lowered.compile(dump | {"xla_backend_optimization_level": 0})


def collectives(program, kind, dtype):
    """The shape and the groups of devices of each, outside the optimiser."""
    pattern = rf"= \(?{dtype}\[([\d,]*)\].* (?:{kind})\(.*replica_groups=(\S+),.*jvp\("
    return [(tuple(shape.split(",")), groups) for shape, groups in re.findall(pattern, program)]


def test_gradients_cross_devices_in_float32_and_weights_in_bfloat16(tmp_path):
    shape = MeshShape(data=2, fsdp=2, model=2)
    code = f"""
from tests.training.test_sums import MeshShape, dump_partitioned_step
dump_partitioned_step({shape}, {programs.CHOICES[1]}, {str(tmp_path)!r})
"""
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=pathlib.Path(__file__).parents[2],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "8"},
        check=True,
    )
    [dump] = tmp_path.glob("*after_spmd-partitioning*")
    program = dump.read_text()

    # The few devices that split one product add their parts of an activation in bfloat16.
    model_axis = {"{{0,1},{2,3},{4,5},{6,7}}", "[4,2]<=[8]"}
    assert collectives(program, "all-reduce|reduce-scatter", "f32")
    narrow = collectives(program, "all-reduce|reduce-scatter", "bf16")
    assert {groups for _, groups in narrow} <= model_axis

    def gathered_matrices(dtype):
        return [size for size, _ in collectives(program, "all-gather", dtype) if len(size) == 2]

    assert gathered_matrices("bf16") and not gathered_matrices("f32")


def test_tokens_that_repeat_thousands_of_times_get_their_whole_gradient():
    # Untied, so that the table's gradient comes from the inputs alone.
    config = support.gated(SHALLOW)
    rng = np.random.default_rng(0)
    rows = [[Segment(rng.integers(2, 5, 32), rng.integers(5, 7, 16))] for _ in range(256)]
    batch = make_batch(rows, fit_shape([rows], length=32, microbatches=1, shards=1))
    mesh = make_mesh(MeshShape(), jax.devices()[:1])
    weights = {
        name: rng.normal(0, spec.stddev, spec.shape) if spec.stddev else np.ones(spec.shape)
        for name, spec in weight_specs(config).items()
    }
    settings = dataclasses.replace(programs.SETTINGS, dropout_rate=0)

    def gradients(dtype):
        step = TrainStep(config, Execution(dtype=dtype), settings, mesh)
        _, by_name, _ = jax.jit(step.loss_and_gradients)(weights, batch, jax.random.key(0))
        return np.asarray(by_name[EMBEDDING][2:7])

    narrow, true = gradients("bfloat16"), gradients("float32")
    errors = np.linalg.norm(narrow - true, axis=1) / np.linalg.norm(true, axis=1)
    assert errors.max() < 0.05
