"""What counts as damage, and what a save or a load does about it."""

import json
import os
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorstore
from etils import epath

from tests import support
from unifiedqa_v2.errors import Outage
from unifiedqa_v2.storage.run_folder import RunFolder
from unifiedqa_v2.training.job import State
from unifiedqa_v2.training.progress import Progress
from unifiedqa_v2.training.saving import Saver

RESTORE = """
import ctypes, os, sys
# Root would read anything. Emptying the effective capabilities holds for threads made later.
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
import jax, jax.numpy as jnp
from etils import epath
from unifiedqa_v2.errors import Outage
from unifiedqa_v2.training.saving import Saver
from unifiedqa_v2.training.job import State
from unifiedqa_v2.storage.run_folder import RunFolder
run = RunFolder(epath.Path(sys.argv[1]))
for path in sys.argv[2:]:
    mode = os.stat(path).st_mode
    os.chmod(path, 0)
    try:
        print(Saver(run, ()).restore(State({"w": jnp.zeros(4096)}, {}))[1].step)
    except Outage:
        print("outage")
    os.chmod(path, mode)
"""


def state_of(value):
    return State({"w": jnp.arange(4096.0) * value}, {})


def save(checkpoints, step, value=1.0, wait=True):
    checkpoints.save(state_of(value), Progress(step), lambda: None, wait=wait)


@pytest.fixture
def checkpoints(tmp_path):
    made = Saver(RunFolder(epath.Path(tmp_path)), ())
    save(made, 1)
    save(made, 2, 2.0)
    return made


@pytest.mark.skipif(sys.platform != "linux", reason="drops Linux capabilities")
def test_no_permission_on_any_part_makes_a_checkpoint_damaged(checkpoints, tmp_path):
    newest = tmp_path / "checkpoints/2"
    parts = [newest.parent, newest, *newest.rglob("*")]
    outcomes = subprocess.check_output(
        [sys.executable, "-c", RESTORE, tmp_path, *parts],
        env=os.environ | {"UQA_RETRY_SECONDS": "0"},
        text=True,
    ).split()
    assert len(outcomes) == len(parts) and set(outcomes) == {"outage", "2"}
    assert checkpoints.run.saved_steps() == [1, 2] and not (tmp_path / "damaged").exists()


def test_a_checkpoint_with_weights_that_are_not_finite_is_passed_over(checkpoints, tmp_path):
    save(checkpoints, 3, np.nan)
    state, progress = checkpoints.restore(state_of(0))
    assert progress.step == 2 and state.weights["w"][1] == 2
    assert [path.name[:2] for path in (tmp_path / "damaged").iterdir()] == ["3-"]


def test_a_failed_save_shows_and_the_next_waits_and_retries(checkpoints, tmp_path):
    for step in (3, 4):
        (tmp_path / f"checkpoints/{step}.orbax-checkpoint-tmp").write_text("in the way")
    save(checkpoints, 3, wait=False)
    checkpoints.advance(wait=True)
    assert "Not a directory" in checkpoints.failure
    with pytest.raises(Outage, match="those before it are intact"):
        save(checkpoints, 4, wait=False)
    assert checkpoints.run.saved_steps() == [1, 2]
    save(checkpoints, 5, wait=False)
    assert checkpoints.run.saved_steps() == [2, 5] and not checkpoints.failure


def test_orbax_itself_opens_a_checkpoint(checkpoints):
    items = {"state": ocp.args.StandardRestore(), "progress": ocp.args.JsonRestore()}
    manager = ocp.CheckpointManager(checkpoints.run.path / "checkpoints")
    restored = manager.restore(manager.latest_step(), args=ocp.args.Composite(**items))
    assert restored.progress["step"] == 2
    jax.tree.map(np.testing.assert_array_equal, restored.state, state_of(2.0)._asdict())


def with_entry(toy_run, folder, change, checksummed):
    """A copy of the run in which one entry, in the last shard of a weight, is changed."""
    run, name = shutil.copytree(toy_run, folder / "run"), "decoder/layers_0/mlp/wi/kernel"
    checkpoint = run / "checkpoints/700"
    store = {"driver": "ocdbt", "base": f"file://{checkpoint}/state/", "path": f"weights.{name}"}
    array = tensorstore.open({"driver": "zarr", "kvstore": store}).result()
    weight = array.read().result()
    weight[-1, -1:] = change(weight[-1, -1:])
    array.write(weight).result()
    if checksummed:
        progress = json.loads((checkpoint / "progress/metadata").read_text())
        progress["checksums"]["weights"][name] = int(weight.view("uint32").sum(dtype="uint32"))
        (checkpoint / "progress/metadata").write_text(json.dumps(progress))
    return run


@pytest.mark.parametrize(("processes", "devices"), [(1, 4), (2, 2)])
def test_a_sharded_load_finds_one_flipped_bit(processes, devices, toy_run, tmp_path):
    run = with_entry(toy_run, tmp_path, lambda x: (x.view("uint32") ^ 1).view("f"), False)
    command = ["answer", "--model", run, "-q", "cat?", "--gin.MODEL_PARALLELISM=2"]
    command.append("--gin.ACTIVATION_DTYPE=bfloat16")
    lead, *others = support.start_processes(processes, *command, devices=devices)
    said = [process.communicate(timeout=300)[1] for process in (lead, *others)]
    assert lead.returncode == 2 and "wi/kernel does not match its checksum" in said[0]
    assert all(other.returncode for other in others)


def test_no_command_uses_weights_that_are_not_finite(toy_run, tmp_path):
    run = with_entry(toy_run, tmp_path, lambda _: np.nan, True)
    file = support.write_questions(tmp_path / "q.jsonl", 2)
    for command in [
        ["answer", file],
        ["evaluate", file, "--out", tmp_path / "scores"],
        ["export", "--out", tmp_path / "exported"],
        ["export", "--format", "t5x", "--out", tmp_path / "exported"],
    ]:
        refused = support.uqa_in_process(*command, "--model", run, expect=2)
        assert "wi/kernel holds values that are not finite" in refused.stderr
    assert not (tmp_path / "exported").exists()


def test_finite_weights_that_overflow_give_no_answer(toy_run, tmp_path):
    run = with_entry(toy_run, tmp_path, lambda _: 3e38, True)
    file = support.write_questions(tmp_path / "q.jsonl", 50)
    refused = support.uqa_in_process("answer", "--model", run, file, expect=2)
    assert "outputs are not finite" in refused.stderr and not refused.stdout
