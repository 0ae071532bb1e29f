"""A job of two processes under `launch/local.py`, with a bucket that fails and hosts that die."""

import collections
import json
import pathlib
import random
import signal
import subprocess
import sys
import time

import psutil

from tests import bucket, support

LAUNCHER = pathlib.Path(__file__).parents[1] / "launch" / "local.py"
STATUSES = (401, 403, 429, 500, 503)


def losses(metrics):
    return [json.loads(line)["loss"] for line in metrics.splitlines()]


def run_undisturbed(command, folder):
    assert _launch(command, folder).wait() == 0
    return losses((folder / "metrics.jsonl").read_bytes())


def run_through_faults(command, storage, *, kills, failing_share, seed):
    """Starts the job again as a cluster would, until it finishes. Counts what it met."""
    rng, report = random.Random(seed), collections.Counter()

    def fault(*_):
        if rng.random() < failing_share:
            report["failed requests"] += 1
            return rng.choice(STATUSES)
        return None

    def checkpoint_folders():
        return {name.split("/")[2] for name in list(storage.objects) if "/checkpoints/" in name}

    storage.fault = fault
    while True:
        saved, launcher = storage.saved_steps(), _launch(command, f"{bucket.ROOT}/run")
        if report["kills"] < kills:
            _wait(launcher, lambda old=saved: storage.saved_steps() != old)
            # In turn: the lead dies in a save, the other dies after one, and both are preempted.
            if (kind := report["kills"] % 3) == 0:
                begun = checkpoint_folders()
                _wait(launcher, lambda old=begun: checkpoint_folders() - old)
            if launcher.poll() is None:
                job = psutil.Process(launcher.pid)
                hosts = sorted(job.children(), key=lambda p: p.environ()["UQA_PROCESS_INDEX"])
                [*hosts, job][kind].send_signal(signal.SIGTERM if kind == 2 else signal.SIGKILL)
                report["kills"] += 1
        code = launcher.wait()
        report[f"exit code {code}"] += 1
        assert code != 2 and report.total() - report["failed requests"] < 4 * kills
        if code == 0:
            return report


def _launch(command, out):
    words = [sys.executable, LAUNCHER, "--processes", 2, "--", *support.UQA, *command, "--out", out]
    env = support.users_environment() | {"UQA_RETRY_SECONDS": "60"}
    return subprocess.Popen([*map(str, words)], env=env)


def _wait(launcher, condition):
    while launcher.poll() is None and not condition():
        time.sleep(0.005)
