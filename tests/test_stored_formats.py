"""What release 0.1.0 stored still opens. It wrote `stored/0.1.0`, which must never be edited.

That folder has a task of toy questions, a run stopped at step 3, the run's scores on the task, and
in `unbroken.jsonl` the metrics of the same run taken to step 6. Orbax's markers, which hold
the path that they were written to, are emptied.
"""

import pathlib
import shutil

import pytest

from tests import support


@pytest.fixture
def stored(tmp_path, monkeypatch):
    folder = shutil.copytree(pathlib.Path(__file__).parent / "stored" / "0.1.0", tmp_path / "old")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("UQA_CARDS", "cards")
    monkeypatch.setenv("UQA_DATA_DIR", "data")
    return folder


def column(path, key):
    return [line[key] for line in support.read_lines(path)]


def test_a_run_resumes_on_its_prepared_data_as_it_would_have_gone_on(stored):
    vocabulary = "--gin.VOCABULARY_PATH=run/spiece.model"
    support.uqa("train", "--gin_file=run/config.gin", vocabulary, "--steps", 6)
    expected = column(stored / "unbroken.jsonl", "loss")
    assert column(stored / "run" / "metrics.jsonl", "loss") == pytest.approx(expected, rel=1e-5)


def test_a_run_answers_as_it_did_and_its_results_compare_with_new_ones(stored):
    support.uqa("evaluate", "--model", "run", "--out", "again", "toy")
    old, new = (stored / name / "predictions" / "toy.jsonl" for name in ("scores", "again"))
    assert column(new, "prediction") == column(old, "prediction")
    assert column(new, "log_probability") == pytest.approx(column(old, "log_probability"), rel=1e-5)
    assert "toy" in support.uqa("compare", "scores", "again").stdout
