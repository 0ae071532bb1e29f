"""Any number of devices and processes trains and answers as one device does."""

import signal

import pytest

from tests import support
from tests.support import run_processes, start_processes


def assert_tracks(run, expected):
    lines = support.read_lines(run / "metrics.jsonl")
    assert [(x["step"], x["examples"]) for x in lines] == [
        (x["step"], x["examples"]) for x in expected
    ]
    assert [x["loss"] for x in lines] == pytest.approx([x["loss"] for x in expected], abs=1e-4)


@pytest.mark.parametrize(
    ("devices", "settings", "layout"),
    [
        pytest.param(8, [], "data 8", marks=pytest.mark.extra),
        (3, ["NUM_MICROBATCHES=2"], "data 3, 2 microbatches"),
        (
            8,
            ["FSDP_PARALLELISM=2", "MODEL_PARALLELISM=2", "REMAT=True", "ATTENTION=plain"],
            "data 2, fsdp 2, model 2, remat, scan_layers",
        ),
    ],
)
def test_virtual_devices_train_as_one_does(
    devices, settings, layout, train_command, unbroken, tmp_path
):
    flags = [f"--gin.{setting}" for setting in settings]
    [result] = run_processes(1, *train_command(tmp_path, *flags), devices=devices)
    assert layout in result.stderr
    assert_tracks(tmp_path, unbroken[:12])


@pytest.mark.extra
def test_a_run_moves_from_four_processes_to_two_to_one(train_command, unbroken, tmp_path):
    run_processes(4, *train_command(tmp_path, "--gin.FSDP_PARALLELISM=4", steps=4))
    run_processes(2, *train_command(tmp_path, "--gin.MODEL_PARALLELISM=4", steps=8), devices=2)
    run_processes(1, *train_command(tmp_path, steps=12))
    assert_tracks(tmp_path, unbroken[:12])


@pytest.mark.slow
def test_periodic_evaluation_works_across_processes(toy_run, train_command, tmp_path):
    def evaluations(count):
        out = tmp_path / str(count)
        run_processes(count, *train_command(out, "--model", toy_run, steps=6, evaluate=True))
        return support.read_lines(out / "evaluations.jsonl")

    alone = evaluations(1)
    assert [line["step"] for line in alone] == [0, 6] and alone[0]["scores"]["toy.jsonl"] > 50
    # Devices sum a loss in another order.
    expected = [line | {"losses": pytest.approx(line["losses"], rel=1e-4)} for line in alone]
    assert evaluations(2) == expected


@pytest.mark.slow
def test_a_signal_to_one_process_stops_and_saves_both(train_command, unbroken, tmp_path):
    processes = start_processes(2, *train_command(tmp_path, steps=10**6))
    support.wait_for(processes[0], lambda: support.has_lines(tmp_path / "metrics.jsonl"))
    processes[1].terminate()
    for process in processes:
        support.finish(process, 128 + signal.SIGTERM)
    stopped = support.read_lines(tmp_path / "metrics.jsonl")[-1]["step"]
    assert (tmp_path / f"checkpoints/{stopped}").is_dir()


@pytest.mark.parametrize("killed", [pytest.param(0, marks=pytest.mark.extra), 1])
def test_when_one_process_is_killed_the_other_exits(killed, train_command, tmp_path):
    processes = start_processes(2, *train_command(tmp_path, steps=10**6))
    support.wait_for(processes[0], lambda: support.has_lines(tmp_path / "metrics.jsonl"))
    processes[killed].kill()
    try:
        for process in processes:
            process.communicate(timeout=200)
            # 2 would tell a launcher that the command is wrong, and not to start it again.
            assert process.returncode not in (0, 2)
    finally:
        processes[1 - killed].kill()
