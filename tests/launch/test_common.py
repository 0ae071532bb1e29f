import pytest

LAUNCHERS = [
    "local.py",
    "slurm.py",
    "gke.py run v2 --image i --accelerator v6e --topology 4x4",
    "tpu.py run v2 --zone z --accelerator v6e-16",
]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_dry_run_runs_and_writes_nothing(shell, launcher):
    shell.fake("uqa")
    assert "uqa" in shell.launch(f"{launcher} --dry-run -- uqa train").stdout
    assert [path.name for path in shell.folder.iterdir()] == ["bin"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_mistakes_are_refused(shell, launcher):
    assert "give a command after --" in shell.launch(launcher, expect=2).stderr
    assert "NAME=VALUE" in shell.launch(f"{launcher} --env A -- uqa", expect=2).stderr
    assert not shell.calls()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_t5x_is_told_to_join_in_its_own_way(shell, launcher):
    printed = shell.launch(f"{launcher} --dry-run -- python -m t5x.train --gin_file=a").stdout
    assert "--multiprocess_gpu" in printed
    assert "JAX_ENABLE_PREEMPTION_SERVICE" in printed


@pytest.mark.parametrize("launcher", LAUNCHERS[:2])
def test_t5x_programs_that_cannot_join_are_refused(shell, launcher):
    refusal = shell.launch(f"{launcher} -- python t5x/eval.py", expect=2).stderr
    assert "cannot span processes" in refusal


def test_a_missing_tool_is_named(shell):
    shell.env["PATH"] = str(shell.folder / "nowhere")
    assert shell.launch("slurm.py -- uqa", expect=2).stderr == "slurm.py: sbatch is not on PATH\n"
