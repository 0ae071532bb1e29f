"""gs:// for data, runs and answers, through the real command and the real client libraries."""

import json
import signal
import subprocess
import sys
import time

import pytest

from tests import bucket, support

ROOT = f"gs://{bucket.NAME}"
# A lease of ten seconds would make the refusal of a second run take most of this test's time.
UQA_WITH_SHORT_LEASE = "from unifiedqa_v2 import locks; locks._LEASE_SECONDS = 0.5; " + support.MAIN


@pytest.fixture
def storage(tmp_path, monkeypatch):
    """An empty bucket. Commands started in the test reach no other storage."""
    with bucket.serving(tmp_path) as (served, env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield served


def lines(content):
    return [json.loads(line) for line in content.splitlines()]


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def saved_steps(objects):
    paths = (name.split("/") for name in list(objects) if "/checkpoints/" in name)
    return sorted(int(path[2]) for path in paths if path[3:] == ["commit_success.txt"])


def test_a_listing_shows_what_another_host_has_written_since_the_last(storage):
    storage.write("run/first", b"")
    code = f"""import unifiedqa_v2
from etils import epath
for _ in range(2):
    print(*(path.name for path in epath.Path("{ROOT}/run").iterdir()), flush=True)
    input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as host:
        assert host.stdout.readline() == "first\n"
        storage.write("run/second", b"")
        assert host.communicate("\n\n")[0] == "first second\n"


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

    monkeypatch.setattr(support, "UQA", [sys.executable, "-c", UQA_WITH_SHORT_LEASE])
    train = ["train", "boolq", "--gin_file", toy_gin, "--out", f"{ROOT}/run", "--eval-every", 0]
    train += ["--log-every", 1, "--save-every", 100]
    first = support.start(*train, "--steps", 1_000_000)
    try:
        wait_for(lambda: saved_steps(objects), first)
        assert "in use by another run" in support.uqa(*train, "--steps", 9, expect=2).stderr
        first.send_signal(signal.SIGTERM)
        support.finish(first, expect=143)
    finally:
        first.kill()
    stopped = saved_steps(objects)[-1]
    assert "run/lock" not in objects

    # As a kill during a save leaves them: a lease that nobody renews, and half a checkpoint.
    storage.write("run/lock", b"stale")
    storage.write(f"run/checkpoints/{stopped + 1}/state/_METADATA", b"{")
    # And a newer one that has lost all but its mark of completion.
    storage.write(f"run/checkpoints/{stopped + 2}/commit_success.txt", b"")
    last = stopped + 3
    assert f"Resuming at step {stopped} " in support.uqa(*train, "--steps", last).stderr
    assert [line["step"] for line in lines(objects["run/metrics.jsonl"])] == [*range(1, last + 1)]
    assert saved_steps(objects) == [stopped, last]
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
