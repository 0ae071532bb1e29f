"""gs:// for data, runs and answers, through the real command and the real client libraries."""

import itertools
import json
import signal
import subprocess
import sys
import threading

import pytest

from tests import bucket, support

ROOT = bucket.ROOT


def lines(content):
    return [json.loads(line) for line in content.splitlines()]


def test_a_listing_shows_what_another_host_has_written_since_the_last(storage):
    storage.write("run/first", b"")
    code = f"""from etils import epath
from unifiedqa_v2.storage import files
files.send_epath_to_bucket()
for _ in range(2):
    print(*(path.name for path in epath.Path("{ROOT}/run").iterdir()), flush=True)
    input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as host:
        assert host.stdout.readline() == "first\n"
        storage.write("run/second", b"")
        assert host.communicate("\n\n")[0] == "first second\n"


@pytest.mark.slow
def test_prepare_train_stop_resume_and_answer(storage, toy_gin, tmp_path, monkeypatch):
    objects = storage.objects
    rows = [
        {"question": "first word", "title": "one", "passage": row["context"], "answer": i % 2 == 0}
        for i, row in enumerate(support.questions(200))
    ]
    storage.write("files/train.jsonl", "\n".join(map(json.dumps, rows)).encode())
    monkeypatch.setenv("UQA_DATA_DIR", f"{ROOT}/data")
    support.uqa("prepare", "boolq", "--from", f"{ROOT}/files")
    assert set(objects) == {"files/train.jsonl", "data/prepared/boolq/train.parquet"}

    monkeypatch.setattr(support, "UQA", support.UQA_WITH_SHORT_LEASE)
    train = ["train", "boolq", "--gin_file", toy_gin, "--out", f"{ROOT}/run", "--eval-every", 0]
    train += ["--log-every", 1, "--save-every", 100]
    first = support.start(*train, "--steps", 1_000_000)
    try:
        support.wait_for(first, storage.saved_steps)
        assert "in use by another run" in support.uqa(*train, "--steps", 9, expect=2).stderr
        first.send_signal(signal.SIGTERM)
        support.finish(first, expect=143)
    finally:
        first.kill()
    stopped = storage.saved_steps()[-1]
    assert "run/lock" not in objects

    # As a kill during a save leaves them: a lease that nobody renews, and half a checkpoint.
    storage.write("run/lock", b"stale")
    storage.write(f"run/checkpoints/{stopped + 1}/state/_METADATA", b"{")
    # And a newer one that has lost all but its mark of completion.
    storage.write(f"run/checkpoints/{stopped + 2}/commit_success.txt", b"")
    last = stopped + 3
    # The steps to profile begin before the run resumes, and end after it does.
    resumed = support.uqa(*train, "--steps", last, "--gin.PROFILE_STEPS=(1, 2_000_000)")
    assert f"Resuming at step {stopped} " in resumed.stderr
    profile = f"run/tensorboard/plugins/profile/steps-{stopped + 1}-{last}/"
    assert any(name.startswith(profile) and name.endswith(".xplane.pb") for name in objects)
    assert [line["step"] for line in lines(objects["run/metrics.jsonl"])] == [*range(1, last + 1)]
    assert storage.saved_steps() == [stopped, last]
    assert any(name.startswith(f"run/damaged/{stopped + 2}-") for name in objects)
    assert len({name.split("/")[2] for name in objects if "/checkpoints/" in name}) == 2
    assert any(b"train/loss" in objects[name] for name in objects if "/tensorboard/" in name)

    questions = support.write_questions(tmp_path / "questions.jsonl", 5).read_bytes()
    storage.write("questions.jsonl", questions)
    output = ["--output", f"{ROOT}/answers/all.jsonl"]
    support.uqa("answer", "--model", f"{ROOT}/run", f"{ROOT}/questions.jsonl", *output)
    answers = lines(objects["answers/all.jsonl"])
    assert [answer["id"] for answer in answers] == [f"q{number}" for number in range(5)]
    assert {answer["generated"] for answer in answers} <= {"yes", "no"}
    assert not [name for name in objects if name.endswith(".incomplete")]


CLAIM = f"""
import sys, time, unifiedqa_v2
from etils import epath
from unifiedqa_v2.storage import locks
locks._LEASE_SECONDS = 0.3
with locks.claim(epath.Path("{ROOT}/run")):
    print("held", flush=True)
    sys.stdin.read()
"""


def start_claim():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", CLAIM], text=True, **pipes)


@pytest.mark.parametrize("stale", [False, True])
def test_of_two_runs_that_reach_for_the_lease_at_once_one_gets_it(stale, storage):
    if stale:
        storage.write("run/lock", b"0" * 32)
    both, writes = threading.Barrier(2), itertools.count()

    def hold_the_first_writes(method, request, _):
        if method == "POST" and next(writes) < 2:
            both.wait(120)

    storage.fault = hold_the_first_writes
    runs = [start_claim(), start_claim()]
    assert sorted(run.stdout.readline() for run in runs) == ["", "held\n"]
    assert sum("in use by another run" in run.communicate()[1] for run in runs) == 1
    assert not storage.objects


def test_a_run_whose_lease_was_taken_stops_and_leaves_it(storage):
    run = start_claim()
    assert run.stdout.readline() == "held\n"
    storage.write("run/lock", b"1" * 32)
    assert run.wait(120) == 1 and "another run took" in run.communicate()[1]
    assert storage.objects["run/lock"] == b"1" * 32
