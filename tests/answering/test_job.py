"""Any number of devices and processes answers a file or a pipe as one device does."""

import json
import subprocess
import sys

import pytest

from tests import cluster, support
from unifiedqa_v2 import UnifiedQA

# Rounds of four questions, so that a few rows take several.
SMALL_ROUNDS = """
from unifiedqa_v2.inference.cpu.backend import CpuBackend
from unifiedqa_v2.runtime import sharing
from unifiedqa_v2.answering import readings
CpuBackend.round_inputs = sharing._SHARED_AT_ONCE = readings.TOKENISED_AT_ONCE = 4
"""
AS_ON_ACCELERATORS = """
from unifiedqa_v2.inference.accelerator.sizes import LIMITS, Limits
LIMITS["cpu"] = Limits(pool_tokens=256, encoder_tokens=64, slots=2, few_slots=2, queue=4)
"""
SPANNING = ["MODEL_PARALLELISM=2", "FSDP_PARALLELISM=2"]
# Each of two processes has a copy of the model, or else they have one between them.
APART = (SMALL_ROUNDS, ["MODEL_PARALLELISM=2"])
AS_ONE = (SMALL_ROUNDS + AS_ON_ACCELERATORS, SPANNING)


def answer_pipe(model, lines, prelude, settings):
    uqa = [sys.executable, "-c", prelude + support.MAIN, "answer", "--model", model, "-"]
    launcher = [sys.executable, cluster.LAUNCHER, "--cpu-devices", "2", "--"]
    return subprocess.run(
        [*launcher, *uqa, *(f"--gin.{setting}" for setting in settings)],
        input="".join(f"{line}\n" for line in lines),
        env=support.users_environment(),
        capture_output=True,
        text=True,
        timeout=600,
    )


def assert_one_devices(output, model, rows):
    expected = [answer.to_json() for answer in UnifiedQA.load(model).answer_batch(rows)]
    for answer, wanted in zip(map(json.loads, output.splitlines()), expected, strict=True):
        for name in ("score", "probabilities"):
            assert answer.pop(name, 0) == pytest.approx(wanted.pop(name, 0), abs=1e-4)
        assert answer == wanted


@pytest.mark.parametrize(
    ("count", "devices", "questions", "settings"),
    [pytest.param(2, 2, 9, SPANNING, marks=pytest.mark.extra), (3, 1, 2, [])],
)
def test_a_file_is_answered_in_order_and_once(
    count, devices, questions, settings, toy_run, tmp_path
):
    file = support.write_questions(tmp_path / "q.jsonl", questions)
    command = ["answer", "--model", toy_run, file, *(f"--gin.{x}" for x in settings)]
    lead, *others = support.run_processes(count, *command, devices=devices)
    assert_one_devices(lead.stdout, toy_run, support.questions(questions))
    assert not any(other.stdout for other in others)


@pytest.mark.parametrize(
    "job", [APART, pytest.param(AS_ONE, marks=pytest.mark.extra)], ids=["apart", "as one"]
)
def test_a_job_reads_a_pipe_until_a_bad_row_stops_every_process(job, toy_run):
    rows = list(support.questions(36))
    result = answer_pipe(toy_run, [*map(json.dumps, rows), '{"question": " "}'], *job)

    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert result.stderr.count("uqa: -, line 37: the question is empty") == 2
    answered = len(result.stdout.splitlines())
    assert answered >= 16
    assert_one_devices(result.stdout, toy_run, rows[:answered])
