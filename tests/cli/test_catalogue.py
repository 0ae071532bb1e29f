import json
import os
import re
import sys

import pytest

from tests import support
from unifiedqa_v2.cli.main import main

ROW = json.dumps({"question": "is it", "title": "T", "passage": "P", "answer": True}) + "\n"


@pytest.fixture
def uqa(tmp_path, monkeypatch, capsys):
    """Runs a command beside a folder files/boolq, and returns its status, output and errors."""
    (tmp_path / "files/boolq").mkdir(parents=True)
    (tmp_path / "files/boolq/dev.jsonl").write_text(ROW * 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UQA_DATA_DIR", str(tmp_path / "data"))

    def run(command):
        monkeypatch.setattr(sys, "argv", ["uqa", *command.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("arguments", ["boolq --from files", "--from files/boolq"])
def test_prepare_then_list(uqa, arguments):
    status, out, err = uqa(f"prepare {arguments}")
    assert (status, out) == (0, "")
    assert err.startswith("boolq: 2 validation; train is missing (no train.jsonl)")
    _, out, _ = uqa("tasks")
    assert re.search(r"^boolq +yes_no +yesno_f1 +- +2\* +-$", out, re.MULTILINE)
    assert "unifiedqa_v2 (27 tasks)" in " ".join(out.split())
    assert "2*" not in uqa("tasks --data-dir elsewhere")[1]


def test_unlabelled_questions_are_reported(uqa, tmp_path):
    (tmp_path / "files/boolq/test.jsonl").write_text(ROW + ROW.replace("answer", "label"))
    assert "2 validation, 2 test (1 unlabelled);" in uqa("prepare boolq --from files")[2]


def test_a_split_left_from_an_earlier_run_is_reported(uqa, tmp_path):
    uqa("prepare boolq --from files")
    (tmp_path / "files/boolq/dev.jsonl").rename(tmp_path / "files/boolq/train.jsonl")
    assert "2 train; validation is kept from before" in uqa("prepare boolq --from files")[2]


def test_a_mixture_is_prepared_as_far_as_it_can_be(uqa):
    status, _, err = uqa("prepare unifiedqa_v1 --from files")
    done, missing = err.split("Not prepared:\n")
    assert (status, done.split(";")[0]) == (2, "boolq: 2 validation")
    assert missing.startswith("squad1_1: ")
    assert missing.splitlines()[10:] == ["uqa: 10 of 11 tasks could not be prepared"]


def test_a_task_is_described_in_full(uqa):
    _, out, _ = uqa("tasks newsqa")
    labels = ("Licence", "Cite", "Published", "Source", "Second source", "By hand")
    assert all(f"\n{label}:" in out for label in labels)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("prepare", "name a task"),
        ("prepare boolk --from files", "did you mean boolq"),
        ("prepare boolq --from nowhere", "nowhere is not a folder"),
        ("prepare drop --from files", "drop: found no drop_dataset_train.json"),
        ("show sg://bucket/a.csv", "sg://bucket/a.csv: cannot be opened"),
        ("show files/boolq", "not a folder or a pipe"),
        ("tasks squad", "did you mean squad2"),
    ],
)
def test_a_mistake_is_one_line(uqa, command, message):
    status, out, err = uqa(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_data_folder_that_cannot_be_written_is_named_once(uqa):
    status, _, err = uqa("prepare unifiedqa_v1 --from files --data-dir files/boolq/dev.jsonl/x")
    assert (status, err.count("\n")) == (2, 1)
    assert "files/boolq/dev.jsonl/x" in err and "is not a writable folder" in err


def test_show_leaves_out_the_tasks_that_are_not_prepared(uqa, tmp_path, monkeypatch):
    (tmp_path / "mixtures.toml").write_text('pair = ["boolq", "drop"]')
    monkeypatch.setenv("UQA_CARDS", str(tmp_path))
    uqa("prepare boolq --from files")
    assert uqa("show pair")[2].endswith("leave them out: uqa show pair --without=drop\n")
    assert uqa("show pair --without drop")[1].startswith("boolq 0 (yes_no)")


def test_output_is_utf_8_in_any_locale(tmp_path):
    (tmp_path / "a.csv").write_text("question\nWho is Zoë?\n", encoding="utf-8")
    env = {"PYTHONIOENCODING": "ascii"}
    assert "who is zoë?" in support.uqa("show", tmp_path / "a.csv", env=env).stdout


def test_a_closed_pipe_ends_a_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = support.uqa("tasks", "boolq", stdout=writing, env={"PYTHONUNBUFFERED": ""}, expect=1)
    os.close(writing)
    assert done.stderr == ""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        done = support.uqa("tasks", "boolq", stdout=full, env={"PYTHONUNBUFFERED": ""}, expect=1)
    assert done.stderr == "uqa: [Errno 28] No space left on device\n"
