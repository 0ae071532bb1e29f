import pathlib
import re
import shlex
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers need flock and setsid")

PLACE = "v2 --zone z --poll-seconds 0.02"
RUN = f"tpu.py run {PLACE} --accelerator v6e-8 --restart-seconds 0"
# Worker a runs the script given for each attempt, in the test's folder. Worker b only waits.
WORKER = """
import pathlib, time
assert os.environ["UQA_COORDINATOR"] == "auto" and os.path.exists("gin/runs/train.gin")
assert (os.environ["JAX_PLATFORMS"], os.environ["UQA_RETRY_SECONDS"]) == ("tpu,cpu", "600")
os.chdir(os.path.dirname(os.environ["CALLS"]))
if os.environ["HOME"].endswith("a"):
    attempt = len(list(pathlib.Path().glob("attempt-*")))
    pathlib.Path(f"attempt-{attempt}").touch()
    os.execvp("bash", ["bash", "-c", ATTEMPTS[attempt]])
"""
PREEMPTED = "echo SUSPENDING SUSPENDING SUSPENDED > next; mv next state; exit 1"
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
    attempts(shell, PREEMPTED, "exit 0")
    shell.launch(f"{RUN} --max-restarts 0 -- uqa")
    assert (count(shell, "create"), count(shell, "delete"), len(shell.calls("uqa"))) == (2, 1, 4)


@pytest.mark.parametrize(
    "faults", ["create create create", "create!", "delete delete!", "scp scp install start"]
)
def test_failed_calls_after_a_preemption_are_repeated(shell, faults):
    attempts(shell, f"echo '{faults}' > faults; {PREEMPTED}", "exit 0")
    shell.launch(f"{RUN} --max-restarts 0 -- uqa")
    assert len(shell.calls("uqa")) == 4
    assert not (shell.folder / "faults").read_text()


def test_later_requests_that_fail_are_repeated_with_growing_pauses(shell):
    (shell.folder / "fates").write_text("ACTIVE\nFAILED\nPROVISIONING FAILED\nFAILED\nACTIVE")
    attempts(shell, PREEMPTED, "exit 0")
    said = shell.launch(f"{RUN} --max-restarts 0 -- uqa").stderr
    assert re.findall(r"is FAILED; trying again in (\S+) s", said) == ["0.02", "0.04", "0.08"]
    assert (count(shell, "create"), len(shell.calls("uqa"))) == (5, 4)


@pytest.mark.parametrize("fate", ["WAITING_FOR_RESOURCES GONE", "FAILED GONE"])
def test_a_later_request_that_the_user_deletes_is_not_repeated(shell, fate):
    (shell.folder / "fates").write_text(f"ACTIVE\n{fate}")
    attempts(shell, PREEMPTED)
    assert "v2 was deleted" in shell.launch(f"{RUN} -- uqa", expect=2).stderr
    assert count(shell, "create") == 2


def test_a_first_request_that_gcloud_refuses_is_not_repeated(shell):
    (shell.folder / "faults").write_text("create")
    assert "create` exited with 1" in shell.launch(f"{RUN} -- uqa", expect=1).stderr
    assert count(shell, "create") == 1


def test_a_setup_that_never_works_ends_the_run(shell):
    said = shell.launch(f"{RUN} --setup false -- uqa", expect=1).stderr
    assert "restart" not in said
    assert count(shell, "scp") == 5


def test_a_stop_between_two_attempts_ends_the_run(shell):
    attempts(shell, "exit 1", "exit 0")
    # `tail` runs as the launcher ends the other workers, after it has seen the crash.
    shell.fake("tail", "os.system('bash ~/tpu_worker.sh stop')")
    shell.launch(f"{RUN} -- uqa", expect=130)
    assert len(list(shell.folder.glob("attempt-*"))) == 1


def test_crashes_far_apart_do_not_add_up(shell):
    attempts(shell, "exit 1", "exit 1", "exit 0")
    shell.launch(f"{RUN} --max-restarts 1 --forget-seconds 0 -- uqa")


def test_generations_beyond_the_api_are_refused(shell):
    refusal = shell.launch(f"tpu.py create {PLACE} --accelerator tpu7x-8 --runtime r", expect=2)
    assert "cannot reach tpu7x-8" in refusal.stderr
    assert not shell.calls()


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
    (shell.folder / "fates").write_text("WAITING_FOR_RESOURCES FAILED")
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
