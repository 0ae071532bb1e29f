"""What releases stored still opens. They wrote `stored/VERSION`, which must never be edited.

0.1.0 has a task of toy questions, a run stopped at step 3, and the run's scores on the task. What
0.2.0 writes for those has the same layout, so its folder has only what is of relations: toy UWRE
data, a BiDAF stopped at step 50, and its scores. Each `unbroken.jsonl` has the metrics of the same
run taken three steps further. Orbax's markers, which hold the path that they were written to, are
emptied.
"""

import json
import pathlib
import shutil

import pytest

from tests import support


def enter_copy(version, tmp_path, monkeypatch):
    folder = shutil.copytree(pathlib.Path(__file__).parent / "stored" / version, tmp_path / "old")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("UQA_DATA_DIR", "data")
    return folder


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("UQA_CARDS", "cards")
    return enter_copy("0.1.0", tmp_path, monkeypatch)


@pytest.fixture
def relations(tmp_path, monkeypatch):
    return enter_copy("0.2.0", tmp_path, monkeypatch)


def column(path, key):
    return [line[key] for line in support.read_lines(path)]


def test_a_run_resumes_on_its_prepared_data_as_it_would_have_gone_on(stored):
    vocabulary = "--gin.VOCABULARY_PATH=run/spiece.model"
    support.uqa_in_process("train", "--gin_file=run/config.gin", vocabulary, "--steps", 6)
    expected = column(stored / "unbroken.jsonl", "loss")
    assert column(stored / "run" / "metrics.jsonl", "loss") == pytest.approx(expected, rel=1e-5)


def test_a_run_answers_as_it_did_and_its_results_compare_with_new_ones(stored):
    support.uqa_in_process("evaluate", "--model", "run", "--out", "again", "toy")
    old, new = (stored / name / "predictions" / "toy.jsonl" for name in ("scores", "again"))
    assert column(new, "prediction") == column(old, "prediction")
    assert column(new, "log_probability") == pytest.approx(column(old, "log_probability"), rel=1e-5)
    assert "toy" in support.uqa_in_process("compare", "scores", "again").stdout


def test_a_reader_resumes_as_it_would_have_gone_on(relations):
    support.uqa_in_process("relations", "train", "--gin_file=reader/config.gin", "--steps", 53)
    expected = column(relations / "unbroken.jsonl", "loss")
    found = column(relations / "reader" / "metrics.jsonl", "loss")
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_a_readers_results_compare_with_new_ones_and_are_not_lost(relations):
    command = ["relations", "evaluate", "uwre_entity", "uwre_challenge", "--model", "reader"]
    support.uqa_in_process(*command, "--out", "again")
    old, new = (relations / name / "relations.json" for name in ("relation_scores", "again"))
    assert json.loads(new.read_text()) == json.loads(old.read_text())
    table = support.uqa_in_process(
        "compare", "relation_scores", "again", "--format=csv", "--out=both"
    ).stdout
    assert "uwre_entity,extractive,test,f1,26,100.0,100.0,0.0,0.0,0.0" in table
    assert (
        "--overwrite"
        in support.uqa_in_process(*command, "--out", "relation_scores", expect=2).stderr
    )
    support.uqa_in_process(*command, "--out", "relation_scores", "--overwrite")


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("relation_scores/relations.json", "compare relation_scores relation_scores"),
        ("data/relations_fold.json", "relations build --uwre unbroken.jsonl --squad data"),
    ],
)
def test_a_later_format_is_refused(file, command, relations):
    path = relations / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert (
        f"{file} has format version 2" in support.uqa_in_process(*command.split(), expect=2).stderr
    )
