"""What `uqa` prints when tasks fail, run as a user would paste it."""

import json
import shlex
import sys

import pytest

from tests import support
from unifiedqa_v2.cli.main import main
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError

ROW = {"question": "is it red", "title": "owl", "passage": "red owl", "answer": True}
DATA = "Ana's data"


@pytest.fixture
def uqa(tmp_path, monkeypatch, capsys, write_files):
    """Runs a command beside files/boolq, and returns its status and the lines of its errors."""
    write_files({"boolq/train.jsonl": [ROW] * 20, "boolq/dev.jsonl": [ROW]})
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["uqa", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, capsys.readouterr().err.splitlines()

    return run


def paste(command, *more):
    program, *arguments = shlex.split(command)
    assert program == "uqa"
    return support.uqa_in_process(*arguments, *more)


def trained_on(run):
    return list(json.loads((run / "run.json").read_text())["data"])


def test_prepare_gives_the_recipe_without_the_tasks_that_failed(uqa, toy_gin, tmp_path):
    status, lines = uqa("prepare", "unifiedqa_v2", "--from", "files", "--data-dir", DATA)
    heading, command, last = lines[-3:]
    assert (status, last) == (2, "uqa: 26 of 27 tasks could not be prepared")
    assert heading == "To train unifiedqa_v2 without the 26 that are not ready:"
    assert "--gin_file=recipes/unifiedqa_v2.gin" in command
    paste(command, "--gin_file", toy_gin, "--steps", 2)
    assert trained_on(tmp_path / "runs/unifiedqa_v2") == ["boolq"]


def test_the_refusal_to_train_gives_the_same_command_without_them(uqa, toy_gin, tmp_path):
    uqa("prepare", "boolq", "--from", "files", "--data-dir", DATA)
    flags = ["--gin_file", toy_gin, "--steps", 2, "--out", "my run", "--data-dir", DATA]
    refused = support.uqa_in_process(
        "train", "unifiedqa_v1", "--gin.WITHOUT_TASKS=arc_*", *flags, expect=2
    )
    [line] = refused.stderr.splitlines()
    paste(line.partition("leave them out: ")[2])
    assert trained_on(tmp_path / "my run") == ["boolq"]


def test_a_mixture_with_no_recipe_is_fine_tuned_or_evaluated(uqa, own_cards, toy_gin, tmp_path):
    own_cards({"mixtures.toml": 'mine = ["boolq", "drop"]\nexam = ["boolq", "prost"]'})
    _, lines = uqa("prepare", "mine", "exam", "--from", "files", "--data-dir", DATA)
    train, evaluate = (line for line in lines if line.startswith("  uqa "))
    paste(train.replace("--model v2-small", ""), "--gin_file", toy_gin, "--steps", 2)
    paste(evaluate.replace("v2-small", "runs/mine"))
    assert list(json.loads((tmp_path / "scores/exam/results.json").read_text())["tasks"]) == [
        "boolq"
    ]


def test_the_command_that_prepares_them_keeps_the_data_folder(uqa, own_cards, write_files):
    card = 'extends = "boolq"\nsources = []\nsplits.train = "t.jsonl"\nsplits.test = "t.jsonl"'
    own_cards(
        {"a.toml": card, "b.toml": card, "t.jsonl": [ROW], "mixtures.toml": 'ab = ["a", "b"]'}
    )
    _, [line] = uqa("show", "ab", "--data-dir", DATA)
    assert "leave them out" not in line
    assert uqa(*shlex.split(line.split("`")[1])[1:])[0] == 0
    assert uqa("show", "ab", "--data-dir", DATA)[0] == 0


def test_another_program_is_given_only_the_names(uqa, monkeypatch):
    uqa("prepare", "boolq", "--from", "files", "--data-dir", DATA)
    monkeypatch.setattr(sys, "argv", ["mine.py", "train"])
    with pytest.raises(UserError, match=r"leave them out: drop$"):
        Selection(names=["boolq", "drop"], data_dir=DATA).sources("train")


@pytest.mark.parametrize(
    ("replies", "status"), [([404], 2), ([503], 1), ([404, 403], 2), ([503, 404], 1)], ids=str
)
def test_an_outage_exits_1_and_a_refusal_2(uqa, own_cards, new_server, pauses, replies, status):
    urls = {f"t{reply}": new_server().serve("dev.jsonl", reply) for reply in replies}
    own_cards({f"{n}.toml": f'extends = "boolq"\nsources = [{{url = "{urls[n]}"}}]' for n in urls})
    assert uqa("prepare", *urls, "--data-dir", DATA)[0] == status
