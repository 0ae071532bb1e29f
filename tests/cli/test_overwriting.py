"""No command replaces a file of the user's, or one of its own inputs."""

import shutil

import pytest

from tests import support

TRAIN = "train q.jsonl --gin_file=models/tiny.gin"
EVALUATE = "evaluate q.jsonl --model run"


@pytest.fixture
def home(toy_run, tmp_path):
    shutil.copytree(toy_run, tmp_path / "run")
    support.write_questions(tmp_path / "q.jsonl", 5)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((TRAIN, name) for name in ("run.json", "evaluations.jsonl", "spiece.model", "lock")),
        *((EVALUATE, name) for name in ("results.json", "report.html", "partial", "lock")),
        *((f"relations {EVALUATE}", name) for name in ("relations.json", "relations.html")),
        (f"relations {EVALUATE}", "predictions/q.jsonl.jsonl"),
        *(("relations grid", name) for name in ("grid.json", "tables.md", "figure2.svg")),
    ],
)
def test_a_folder_with_someone_elses_file_is_refused(command, name, home, mistake):
    (home / "out" / name).parent.mkdir(parents=True)
    (home / "out" / name).write_text('{"format_version": 1, "mine": true}')
    before = contents(home)
    assert f"out/{name.split('/')[0]}" in mistake(*command.split(), "--out", "out")
    assert contents(home) == before


@pytest.mark.parametrize(
    "command", [TRAIN, EVALUATE, f"relations {EVALUATE}", "relations grid", "export --model run"]
)
def test_no_folder_is_written_among_checkpoints(command, home, mistake):
    (home / "link").symlink_to("run/checkpoints/700")
    (home / "t5x/checkpoint_7").mkdir(parents=True)
    (home / "t5x/checkpoint_7/checkpoint").touch()
    before = contents(home)
    for out in ("run/checkpoints/700", "run/checkpoints/7", "link/new", "t5x/checkpoint_7/new"):
        assert "for checkpoints alone" in mistake(*command.split(), "--out", out)
    assert contents(home) == before


@pytest.mark.parametrize(
    "output",
    [
        *("q.jsonl", "hard.jsonl", "soft.jsonl", "mine.gin"),
        *("run/run.json", "run/metrics.jsonl", "run/checkpoints/700/progress/metadata"),
        *("hf/config.json", "hf/model.safetensors"),
    ],
)
@pytest.mark.parametrize("command", ["answer", "relations extract --relations r.csv"])
def test_the_output_is_no_input(command, output, home, mistake):
    (home / "hard.jsonl").hardlink_to(home / "q.jsonl")
    (home / "soft.jsonl").symlink_to("q.jsonl")
    (home / "hf").mkdir()
    for name in ("mine.gin", "hf/config.json", "hf/model.safetensors"):
        (home / name).touch()
    flags = ["--model", "run", "--gin_file", "mine.gin", "--output", output]
    assert output in mistake(*command.split(), "q.jsonl", *flags)


def test_the_output_is_not_standard_input_but_may_lie_in_a_run(home):
    command = ["answer", "--model", home / "run", "-", "--output"]
    with (home / "q.jsonl").open() as questions:
        refused = support.uqa(*command, home / "q.jsonl", stdin=questions, expect=2)
        assert "would overwrite standard input" in refused.stderr
        support.uqa(*command, home / "run/answers.jsonl", stdin=questions)
    assert len(support.read_lines(home / "run/answers.jsonl")) == 5


def test_compare_replaces_its_own_tables_until_someone_edits_one(home, mistake, monkeypatch):
    monkeypatch.chdir(home)
    support.uqa_in_process(*EVALUATE.split(), "--out", "scores")
    shutil.copytree(home / "scores", home / "again")
    compare = ["compare", "scores", "again", "--out", "tables"]
    support.uqa_in_process(*compare)
    support.uqa_in_process(*compare, "--names", "old", "new")
    assert "old" in (home / "tables/table.tex").read_text()
    (home / "tables/table.tex").write_text("edited for the paper")
    before = contents(home)
    assert "tables/table.tex" in mistake(*compare)
    assert "for checkpoints alone" in mistake(*compare[:-1], "run/checkpoints/700")
    assert contents(home) == before

    shutil.copy(home / "q.jsonl", home / "more.jsonl")
    (home / "scores/predictions/more.jsonl.jsonl").write_text("mine")
    assert "more.jsonl.jsonl" in mistake(*EVALUATE.split(), "more.jsonl", "--out", "scores")
