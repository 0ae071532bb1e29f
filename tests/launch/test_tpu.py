import pathlib
import shlex
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers need flock and setsid")

PLACE = "v2 --zone z --poll-seconds 0.02"
RUN = f"tpu.py run {PLACE} --accelerator v6e-8"
# Worker a runs the script given for each attempt, in the test's folder. Worker b only waits.
WORKER = """
import pathlib, time
assert os.environ["UQA_COORDINATOR"] == "auto" and os.path.exists("gin/runs/train.gin")
os.chdir(os.path.dirname(os.environ["CALLS"]))
if os.environ["HOME"].endswith("a"):
    attempt = len(list(pathlib.Path().glob("attempt-*")))
    pathlib.Path(f"attempt-{attempt}").touch()
    os.execvp("bash", ["bash", "-c", ATTEMPTS[attempt]])
"""
UNTIL_STOPPED = "trap 'touch saved; exit 143' TERM; touch ready; sleep 60 & wait"


@pytest.fixture(autouse=True)
def _cloud(shell):
    shell.fake("gcloud", pathlib.Path(__file__).with_name("fake_gcloud.py").read_text())
    shell.fake("uv")


def attempts(shell, *scripts, peer_seconds=0):
    shell.fake("uqa", f"ATTEMPTS = {scripts}{WORKER}time.sleep({peer_seconds})")


def count(shell, action):
    return sum(call[4] == action for call in shell.calls("gcloud"))


def start_until_ready(shell):
    launcher = shell.start(f"{RUN} -- uqa")
    while not (shell.folder / "ready").exists():
        assert launcher.poll() is None, launcher.stderr.read()
        time.sleep(0.02)
    return launcher


def test_run_does_what_its_dry_run_prints(shell):
    attempts(shell, "exit 0")
    words = ["--setup", "touch 'set up'", "--", "uqa", *shell.awkward]
    shell.launch(f"{RUN} --slices 2 --spot", *words)
    assert shell.calls("uqa") == [["uqa", *shell.awkward]] * 2
    assert len(list(shell.folder.glob("workers/*/unifiedqa/set up"))) == 2
    real = list(dict.fromkeys(map(shlex.join, shell.calls("gcloud"))))
    assert "--node-count=2 --node-prefix=v2 --accelerator-type=v6e-8" in real[1]
    assert "--runtime-version=v2-alpha-tpuv6e --spot" in real[1]
    assert [shlex.split(call)[7] for call in real[2:4]] == ["v2-0:", "v2-1:"]

    (shell.folder / "calls").unlink()
    shell.fake("gcloud")
    shell.bash(shell.launch(f"{RUN} --slices 2 --spot --dry-run", *words).stdout)
    *printed, after_failure, after_preemption = dict.fromkeys(
        map(shlex.join, shell.calls("gcloud"))
    )
    assert printed == real
    assert "tpu_worker.sh abort" in after_failure
    assert "delete v2 --force" in after_preemption


def test_preempted_slices_are_replaced_without_using_up_restarts(shell):
    attempts(shell, "echo SUSPENDING SUSPENDING SUSPENDED > next; mv next state; exit 1", "exit 0")
    shell.launch(f"{RUN} --max-restarts 0 -- uqa")
    assert (count(shell, "create"), count(shell, "delete"), len(shell.calls("uqa"))) == (2, 1, 4)


def test_crashes_restart_on_the_same_slices_until_the_limit(shell):
    attempts(shell, "exit 1", "exit 143", "exit 7")
    shell.launch(f"{RUN} --max-restarts 1 -- uqa", expect=7)
    assert (count(shell, "create"), len(shell.calls("uqa"))) == (1, 6)


def test_a_mistake_is_shown_and_ends_every_worker(shell):
    attempts(shell, "echo 'no such task' >&2; exit 2", peer_seconds=60)
    assert "no such task" in shell.launch(f"{RUN} -- uqa", expect=2).stdout
    assert len(list(shell.folder.glob("attempt-*"))) == 1
    for home in shell.folder.glob("workers/*"):
        assert "running" not in shell.bash(f"HOME={home} bash {home}/tpu_worker.sh status").stdout


def test_a_run_outlives_its_launcher_and_stops_on_request(shell):
    attempts(shell, UNTIL_STOPPED, peer_seconds=60)
    first = start_until_ready(shell)
    first.terminate()
    shell.finish(first, -15)
    assert "another command" in shell.launch(f"{RUN} -- uqa other", expect=2).stderr
    assert "stop it first" in shell.launch(f"tpu.py install {PLACE}", expect=1).stderr

    second = shell.start(f"{RUN} -- uqa")
    assert "running already" in second.stderr.readline()
    shell.launch(f"tpu.py stop {PLACE}")
    shell.finish(second, 130)
    assert (shell.folder / "saved").exists()
    assert len(shell.calls("uqa")) == 2


def test_deleted_slices_are_not_created_again(shell):
    attempts(shell, "rm state")
    assert "v2 was deleted" in shell.launch(f"{RUN} -- uqa", expect=2).stderr
    assert count(shell, "create") == 1


def test_a_refused_request_is_reported(shell):
    shell.env["STATES"] = "WAITING_FOR_RESOURCES FAILED"
    refusal = shell.launch(f"tpu.py create {PLACE} --accelerator v4-8", expect=2).stderr
    assert "the request for v2 is FAILED" in refusal


def test_create_install_logs_and_delete(shell):
    shell.launch(f"tpu.py create {PLACE} --accelerator v4-8")
    shell.launch(f"tpu.py install {PLACE}")
    assert [call[-1] for call in shell.calls("uv") if call[1] == "pip"] == [".[tpu]"] * 2
    shell.fake("tail")
    shell.launch(f"tpu.py logs {PLACE}")
    assert [("--follow=name" in call) for call in shell.calls("tail")] == [True] * 2
    shell.launch(f"tpu.py delete {PLACE}")
    assert not (shell.folder / "workers").exists()
