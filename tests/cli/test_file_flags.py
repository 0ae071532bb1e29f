"""`--column`, `--encoding`, `--skip-bad-rows` and `--keep`, in each command that reads a file."""

import json
import shutil

import pytest

from tests import support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.evaluation.history import trained_on
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.storage.run_folder import RunFolder

NAMES = ["--column", "question=Frage", "--column", "context=x.Text", "--column", "answer=Lösung"]
FLAGS = ["--encoding", "cp1252", "--skip-bad-rows"]
ROWS = [row for row in support.questions(9) if "options" not in row]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {"Frage": x["question"], "x": {"Text": x["context"]}, "Lösung": x["answer"], "n": n / 2}
        for n, x in enumerate(ROWS)
    ]
    lines = [json.dumps(row, ensure_ascii=False) for row in [*rows, rows[0] | {"Frage": ""}]]
    (tmp_path / "q.jsonl").write_text("\n".join(lines), encoding="cp1252")
    return "q.jsonl"


def uqa(*arguments):
    return [*map(json.loads, support.uqa_in_process(*arguments).stdout.splitlines())]


def test_show_answer_and_score(file, toy_run):
    golds = [row["answer"] for row in ROWS]
    assert [x["target"] for x in uqa("show", file, "--json", *NAMES, *FLAGS)] == golds
    keep = ["--keep", "*", "--keep", "x.Text", "--output", "out.jsonl"]
    uqa("answer", file, "--model", toy_run, *NAMES, *FLAGS, *keep)
    answers = support.read_lines(user_path("out.jsonl"))
    assert [x["kept"] for x in answers] == [
        {"n": n / 2, "x.Text": row["context"]} for n, row in enumerate(ROWS)
    ]
    assert [x["score"] for x in uqa("score", "out.jsonl", "--gold", file, *NAMES, *FLAGS)] == [
        1
    ] * 6
    own = ["--column", "prediction=Frage", "--column", "answers=Lösung,Frage"]
    assert [x["score"] for x in uqa("score", file, *own, *FLAGS)][:6] == [1] * 6


def test_a_run_remembers_them(file, toy_run, toy_gin):
    settings = ["--gin_file", toy_gin, "--steps", 1, "--out", "run"]
    support.uqa_in_process("train", file, *NAMES, *FLAGS, *settings)
    [source] = trained_on(RunFolder(user_path("run")), None).sources.values()
    assert [example.context for example in source.examples()] == [row["context"] for row in ROWS]

    shutil.copytree(toy_run, "learnt")
    shutil.copy("run/config.gin", "learnt")
    answers = uqa("answer", file, "--model", "learnt", *FLAGS)
    assert [x["answer"] for x in answers] == [row["answer"] for row in ROWS]
    support.write_questions(user_path("usual.jsonl"), 3)
    support.uqa_in_process(
        "evaluate", file, "usual.jsonl", "--model", "learnt", "--out", "e", *FLAGS
    )
    assert len(support.read_lines(user_path("e/predictions/q.jsonl.jsonl"))) == len(ROWS)


def test_gin_and_python_name_columns_too(file, toy_run):
    names = {"question": "Frage", "context": ["x.Text"]}
    answers = uqa("answer", file, "--model", toy_run, f"--gin.COLUMNS={names}", *FLAGS)
    rows = [{"Frage": x["question"], "x": {"Text": x["context"]}} for x in ROWS]
    in_python = UnifiedQA.load(toy_run).answer_batch(rows, columns=names)
    assert (
        [x.answer for x in in_python]
        == [x["answer"] for x in answers]
        == [x["answer"] for x in ROWS]
    )


def test_a_column_to_keep_must_be_there(file, mistake):
    said = mistake("answer", file, "--model", "any/model", *NAMES, *FLAGS, "--keep", "m")
    assert "--keep: there is no column 'm'" in said
