"""A run survives anything, and then goes on exactly as if nothing had happened."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests import support


def exact(lines):
    return [(line["step"], line["loss"], line["gradient_norm"]) for line in lines]


def metrics(run):
    return exact(support.read_lines(run / "metrics.jsonl"))


def checkpoints(run):
    return sorted(int(path.name) for path in run.glob("checkpoints/*") if path.name.isdigit())


@pytest.fixture(scope="module")
def saved(train_command, tmp_path_factory):
    out = tmp_path_factory.mktemp("saved")
    support.uqa(*train_command(out, "--save-every", 2, "--gin.KEPT_STEPS=(3,)"))
    return out


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "run")


def test_the_newest_two_checkpoints_and_the_named_ones_are_kept(saved):
    assert checkpoints(saved) == [3, 10, 12]


@pytest.mark.extra
def test_twenty_kills_change_no_loss_and_no_line(train_command, unbroken, tmp_path):
    rng = random.Random(0)
    command = train_command(tmp_path, "--save-every", 3, steps=400)
    during_save = 0
    for _ in range(20):
        process = support.start(*command)
        newest = max(checkpoints(tmp_path), default=0)
        # Half of the kills wait for a checkpoint to be on its way to the disk.
        if rng.random() < 0.5:
            support.wait_for(process, lambda n=newest: (tmp_path / f"checkpoints/{n + 3}").exists())
            time.sleep(rng.uniform(0, 0.1))
        else:
            before = set(tmp_path.glob("checkpoints/*tmp*"))
            support.wait_for(process, lambda b=before: set(tmp_path.glob("checkpoints/*tmp*")) - b)
            time.sleep(rng.uniform(0, 0.01))
        process.kill()
        support.finish(process, -signal.SIGKILL)
        during_save += any(tmp_path.glob("checkpoints/*tmp*"))
    assert during_save >= 3 and checkpoints(tmp_path)[-1] >= 15
    steps = checkpoints(tmp_path)[-1] + 10
    assert "Resuming" in support.uqa(*train_command(tmp_path, steps=steps)).stderr
    assert metrics(tmp_path) == exact(unbroken[:steps])


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.extra)]
)
def test_a_signal_saves_and_exits_and_a_second_run_is_kept_out_until_then(
    number, train_command, unbroken, tmp_path
):
    forever = train_command(tmp_path, "--save-every", 10**6, steps=10**6)
    process = support.start(*forever)
    support.wait_for(process, lambda: support.has_lines(tmp_path / "metrics.jsonl"))
    process.send_signal(signal.SIGSTOP)
    refused = support.uqa(*forever, expect=2)
    assert "in use by another run" in refused.stderr.splitlines()[-1]
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    assert "the same command resumes" in support.finish(process, 128 + number).stderr
    [stopped] = checkpoints(tmp_path)
    assert stopped == metrics(tmp_path)[-1][0]
    support.uqa(*train_command(tmp_path, steps=stopped + 5))
    assert metrics(tmp_path) == exact(unbroken[: stopped + 5])


def test_a_line_that_spans_a_stop_is_the_mean_of_all_its_steps(train_command, unbroken, tmp_path):
    def line_at_ten(out, *stops):
        for steps in stops:
            support.uqa_in_process(
                *train_command(out, "--log-every", 5, "--save-every", 7, steps=steps)
            )
            shutil.rmtree(out / "checkpoints/9", ignore_errors=True)
        return metrics(out)

    resumed = line_at_ten(tmp_path / "resumed", 9, 10)
    assert resumed == line_at_ten(tmp_path / "whole", 10)
    losses = [line["loss"] for line in unbroken[5:10]]
    assert [step for step, *_ in resumed] == [5, 10] and min(losses) < resumed[1][1] < max(losses)


@pytest.mark.parametrize("damage", ["flipped", "cut", "no progress"])
def test_a_damaged_checkpoint_is_named_passed_over_and_kept(damage, run, train_command, unbroken):
    newest = run / "checkpoints/12"
    files = {path.relative_to(newest) for path in newest.rglob("*") if path.is_file()}
    if damage == "no progress":
        (newest / "progress/metadata").write_text("")
    else:
        # Arrays land in whichever of these files was open, so all of them are damaged.
        for path in (newest / file for file in files if (newest / file).stat().st_size > 20_000):
            content = bytearray(path.read_bytes())
            content[1000::5000] = bytes(byte ^ 1 for byte in content[1000::5000])
            path.write_bytes(content if damage == "flipped" else content[:100])
    assert (
        "is damaged"
        in support.uqa_in_process("answer", "--model", run, "-q", "cat?", expect=2).stderr
    )

    said = support.uqa_in_process(*train_command(run, steps=14)).stderr
    assert "12 is damaged" in said and "Resuming at step 10" in said
    assert metrics(run) == exact(unbroken[:14])
    [aside] = (run / "damaged").iterdir()
    assert all((aside / file).exists() for file in files)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_stops_the_run_and_loses_no_checkpoint(run, train_command, unbroken):
    command = train_command(run, "--save-every", 2, steps=20)

    def run_with_room_for(size):
        # Writes past the limit fail, as they do on a full disk.
        process = support.start(*command)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, size))
        return support.finish(process, expect=1)

    config = (run / "config.gin").read_bytes()
    failed = run_with_room_for(1000)
    assert "Traceback" not in failed.stderr and "too large" in failed.stderr.splitlines()[-1]
    assert checkpoints(run) == [3, 10, 12] and (run / "config.gin").read_bytes() == config

    failed = run_with_room_for(20_000)
    assert "uqa: a checkpoint could not be written" in failed.stderr
    assert checkpoints(run) == [3, 10, 12]
    support.uqa_in_process(*command)
    assert metrics(run) == exact(unbroken[:20])


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved(run, train_command):
    command = train_command(run, "--save-every", 1, "--gin.Z_LOSS=1e38", steps=20)
    assert "step 13 is not finite" in support.uqa_in_process(*command, expect=2).stderr
    assert checkpoints(run) == [3, 10, 12]


def test_resuming_as_another_run_is_refused_with_the_difference(run, train_command, toy_file):
    changed = support.write_questions(run.parent / toy_file.name, 300, seed=1)
    other = support.write_questions(run.parent / "other.jsonl", 300)
    before = json.loads((run / "run.json").read_text())
    for command, difference in [
        (train_command(run, "--gin.MLP_DIM=64"), "model mlp_dim was 128, and is now 64"),
        (train_command(run, "--model", "v2-small"), "initial_checkpoint was None"),
        (train_command(run, file=changed), "the data toy.jsonl tokens changed"),
        (train_command(run, other), "data did not have other.jsonl"),
        (
            train_command(run, "--seed", 1, "--batch-size", 4),
            "batch_size was 8, and is now 4; seed",
        ),
    ]:
        assert difference in support.uqa_in_process(*command, expect=2).stderr.splitlines()[-1]
    assert json.loads((run / "run.json").read_text()) == before


def test_the_same_files_in_another_order_are_refused(train_command, toy_file, tmp_path):
    run, other = tmp_path / "run", support.write_questions(tmp_path / "other.jsonl", 300, seed=1)
    support.uqa_in_process(*train_command(run, other, steps=1))
    refused = support.uqa_in_process(*train_command(run, toy_file, file=other), expect=2)
    assert "data was named in the order toy.jsonl other.jsonl" in refused.stderr


def test_the_settings_on_record_are_those_that_trained(run, train_command):
    def contents():
        return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}

    before, faster = contents(), "--gin.LEARNING_RATE=0.5"
    assert "already at step 12" in support.uqa_in_process(*train_command(run, faster)).stderr
    assert contents() == before
    support.uqa_in_process(*train_command(run, faster, steps=13))
    assert "LEARNING_RATE = 0.5" in (run / "config.gin").read_text()
    assert (run / "config-until-12.gin").read_bytes() == before[run / "config.gin"]


@pytest.mark.parametrize("released", [False, True])
def test_a_run_remembers_its_kept_steps(released, run, train_command):
    if released:
        manifest = json.loads((run / "run.json").read_text())
        del manifest["kept_steps"]
        (run / "run.json").write_text(json.dumps(manifest))
    support.uqa_in_process(*train_command(run, "--gin.KEPT_STEPS=(15,)", steps=14))
    support.uqa_in_process(*train_command(run, "--save-every", 2, steps=20))
    assert checkpoints(run) == [3, 15, 18, 20]


def test_weights_that_are_not_finite_are_never_saved(run, train_command):
    # The last step's loss and gradient are finite. Only its update is not.
    command = train_command(run, "--gin.LEARNING_RATE=1e39", steps=13)
    assert (
        "step 13 is not finite (its weights)" in support.uqa_in_process(*command, expect=2).stderr
    )
    assert checkpoints(run) == [3, 10, 12]


def test_no_failure_of_logging_stops_a_run(run, train_command):
    shutil.rmtree(run / "tensorboard")
    (run / "tensorboard").write_text("in the way")
    (run / "evaluations.jsonl").unlink()
    # Opening it blocks for ever, as on a network disk that has gone.
    os.mkfifo(run / "evaluations.jsonl")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1\0\0\n')
    impatient = "from unifiedqa_v2.runtime import progress; progress._SECONDS_BETWEEN_LINES = 0; "
    impatient += "from unifiedqa_v2.training import records; records._SECONDS_TO_FLUSH = 1; "
    command = [
        sys.executable,
        "-c",
        impatient + support.MAIN,
        *map(str, train_command(run, "--gin.PROFILE_STEPS=(12, 14)", steps=15)),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        process.stderr.close()
        assert process.wait(300) == 0
    assert checkpoints(run) == [3, 12, 15]
    assert [step for step, *_ in metrics(run)] == [*range(1, 16)]


def test_tensorflow_reads_the_events(saved):
    program = """
import sys, tensorflow as tf
for event in tf.compat.v1.train.summary_iterator(sys.argv[1]):
    print(*(f"{event.step} {v.simple_value}" for v in event.summary.value if v.tag == "train/loss"))
"""
    [file] = (saved / "tensorboard").iterdir()
    read = subprocess.check_output([sys.executable, "-c", program, file], text=True).split()
    expected = [number for step, loss, _ in metrics(saved) for number in (step, loss)]
    assert [*map(float, read)] == pytest.approx(expected)
