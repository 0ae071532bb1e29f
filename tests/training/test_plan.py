"""`uqa plan`, and the compiled programs that its estimates stand for."""

import json
import os
import pathlib
import subprocess
import sys

import pytest

from benchmarks import plans
from tests import support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model import links
from unifiedqa_v2.model.chips import CHIPS
from unifiedqa_v2.model.costs import step_operations
from unifiedqa_v2.model.weights import count_parameters
from unifiedqa_v2.training.hlo import Program
from unifiedqa_v2.training.plan import planned_machine

ROOT = pathlib.Path(__file__).parents[2]


def compile_for_eight(size, *bindings):
    """On virtual devices, which this process has not got."""
    program = """
import sys
from benchmarks import plans
from unifiedqa_v2 import set_up
set_up()
print(plans.recipe_plan(sys.argv[1], "h100", 8, *sys.argv[2:]).compile()[0].as_text())
"""
    command = [sys.executable, "-c", program, size, *bindings]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "8"}
    return Program(subprocess.check_output(command, text=True, env=env, cwd=ROOT))


def test_11b_on_eight_h100s_sends_activations_and_no_weights():
    program = compile_for_eight("11b")
    # The CPU's compiler merges fewer sums than the GPU's, so this is the harder test.
    assert 0.8 * plans.recipe_plan("11b", "h100", 8).cost.sent_bytes < program.sent_bytes() <= 5e9
    outside = [collective for collective in program.collectives() if collective.times == 1]
    assert 0 < len(outside) <= 20
    assert {collective.times for collective in program.collectives()} == {1, 24}


@pytest.mark.slow
def test_fsdp_gathers_one_layer_at_a_time():
    collectives = compile_for_eight("11b", "FSDP_PARALLELISM=8").collectives()
    outside = [collective for collective in collectives if collective.times == 1]
    assert len(outside) <= 20 and sum(one.array_bytes > 1e6 for one in outside) <= 5
    largest = max(one.array_bytes for one in collectives if one.kind == "all-gather")
    # A layer has 200M parameters, and the CPU gathers in float32.
    assert 2 * 1024 * 65536 <= largest <= 4 * 270e6


@pytest.mark.extra
def test_the_estimate_for_data_parallelism_is_what_is_compiled():
    bindings = ["FSDP_PARALLELISM=1", "MODEL_PARALLELISM=1", "NUM_MICROBATCHES=2"]
    estimate = plans.recipe_plan("3b", "h100", 8, *bindings).cost.sent_bytes
    assert estimate == pytest.approx(compile_for_eight("3b", *bindings).sent_bytes(), rel=0.2)


# What XLA's GPU compiler made of these layouts for H100s, in GB: sent, and memory.
@pytest.mark.parametrize(
    ("size", "mesh", "microbatches", "remat", "sent", "memory"),
    [
        ("small", (8, 1, 1), 1, False, 0.556, 4.73),
        ("base", (4, 1, 2), 2, False, 2.91, 6.12),
        ("3b", (8, 1, 1), 1, False, 20.3, 28.8),
        ("3b", (2, 2, 2), 2, True, 19.4, 10.1),
        ("11b", (1, 1, 8), 1, False, 1.58, 24.5),
        ("11b", (1, 8, 1), 1, False, 79.4, 22.9),
        ("11b", (1, 1, 64), 1, False, 1.82, 5.08),
    ],
)
def test_estimates_agree_with_the_gpus_compiler(size, mesh, microbatches, remat, sent, memory):
    data, fsdp, model = mesh
    bindings = [f"FSDP_PARALLELISM={fsdp}", f"MODEL_PARALLELISM={model}", "ATTENTION='plain'"]
    bindings += [f"NUM_MICROBATCHES={microbatches}", f"REMAT={remat}"]
    cost = plans.recipe_plan(size, "h100", data * fsdp * model, *bindings).cost
    assert cost.sent_bytes == pytest.approx(sent * 1e9, rel=0.1)
    assert cost.memory_bytes == pytest.approx(memory * 1e9, rel=0.1)


def test_the_docs_have_todays_table():
    assert plans.table() in (ROOT / "docs/scaling.md").read_text()


def test_nodes_follow_from_the_chip():
    counts = [("h100", 8), ("h100", 12), ("h100", 64), ("v5e", 256), ("v5e", 1024)]
    assert [planned_machine(CHIPS[chip], n).slices for chip, n in counts] == [1, 2, 8, 1, 4]
    with pytest.raises(UserError, match="8 devices do not divide into 3 slices"):
        planned_machine(CHIPS["h100"], 8, 3)


def test_a_device_alone_in_its_node_has_only_its_own_share_of_the_network():
    def seconds(devices, slices):
        return links.transfer_seconds(CHIPS["h100"], "all-gather", 1e9, devices, slices)

    assert seconds(8, 8) == pytest.approx(9 * seconds(8, 1)) == pytest.approx(8 * seconds(64, 8))


def test_more_devices_help_a_larger_batch_for_longer():
    def enough(rows):
        return plans.recipe_plan("11b", "h100", 8, f"BATCH_SIZE={rows}").enough_devices()

    assert 8 <= enough(8) <= 64 < enough(1024)


def test_plan_says_what_fits_what_is_sent_and_how_long_it_takes(toy_gin):
    # Both compile the same program.
    toy = ["plan", "--gin_file", toy_gin, "--gin.TRAIN_STEPS=1000", "--devices=4"]
    toy += ["--gin.MODEL_PARALLELISM=1", "--gin.FSDP_PARALLELISM=1", "--gin.REMAT=False"]
    text = support.uqa(*toy, "--chip=v5p").stdout
    for part in ["4 x v5p in 1 slice", "CPU's compiler", "sends", "bound by", "no longer help"]:
        assert part in text

    own = ["--platform=tpu", "--memory=0.1", "--slices=2", "--tflops=0.01", "--utilisation=0.5"]
    planned = json.loads(support.uqa(*toy, *own, "--json").stdout)
    assert planned["fits"] and not planned["inference"]["fits"]
    assert (planned["mesh"], planned["slices"]) == ({"data": 4, "fsdp": 1, "model": 1}, 2)
    model = support.training_config(toy_gin, MIXTURE_OR_TASK_NAME="-").architecture
    # An all-reduce of float32 gradients over four devices.
    assert planned["sent_bytes_per_step"] >= 1.5 * 4 * count_parameters(model)
    products = step_operations(model, rows=8, length=64) / (4 * 0.01e12 * 0.5)
    assert planned["seconds"]["products"] == pytest.approx(products)
    assert planned["seconds_per_step"] == pytest.approx(sum(planned["seconds"].values()))
    assert planned["seconds_per_step"] > products and planned["bound"] == "products"
    assert planned["hours"] == pytest.approx(1000 * planned["seconds_per_step"] / 3600)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--chip=h300"], "--chip is 'h300', not one of a100, "),
        (["--chip=v4", "--platform=gpu"], "--chip v4 is a TPU, but --platform is gpu"),
    ],
)
def test_plan_refuses_a_chip_that_it_cannot_price(flags, message):
    assert message in support.uqa("plan", "--devices=8", *flags, expect=2).stderr
