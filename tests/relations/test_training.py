import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from etils import epath

from tests import support
from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.comparison import compare
from unifiedqa_v2.evaluation.config import EvalConfig
from unifiedqa_v2.evaluation.scorers import LevyScorer, score_sample
from unifiedqa_v2.qa.example import NO_ANSWER
from unifiedqa_v2.relations import evaluation
from unifiedqa_v2.relations.data.build import Builder
from unifiedqa_v2.relations.data.no_answer_found import with_token
from unifiedqa_v2.relations.grid import findings
from unifiedqa_v2.relations.grid.runs import Grid
from unifiedqa_v2.relations.models import reader as reader_module
from unifiedqa_v2.relations.models.reader import Reader, reader_run
from unifiedqa_v2.relations.training.job import ReaderJob
from unifiedqa_v2.training import loop


@pytest.fixture(scope="module")
def train(reader_gin, built):
    def train(out, steps, reader="bidaf_bias", bindings=(), **macros):
        macros = {"MIXTURE_OR_TASK_NAME": "uwre_entity", "DATA_DIR": str(built)} | macros
        macros |= {"MODEL_DIR": str(out), "TRAIN_STEPS": steps}
        config = support.reader_config(reader, reader_gin, bindings=bindings, **macros)
        loop.train(lambda: ReaderJob(config), config.schedule)
        return Reader.load(epath.Path(out))

    return train


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(folder, 60, EVAL_PERIOD=60, EVAL_EXAMPLES=50)
    return folder


@pytest.fixture(scope="module")
def real_rows(samples, tmp_path_factory):
    data, data_dir = epath.Path(samples / "data"), epath.Path(tmp_path_factory.mktemp("real"))
    Builder(data_dir=data_dir).build(data / "uwre/relation_splits/train.0", data / "squad1_1")
    rows = prepared.examples("uwre_entity", "train", data_dir)
    rows = [row for row in rows if len(row.context) < 120 and "\t" not in row.answers[0]][:32]
    prepared.write("uwre_entity", "train", data_dir, rows)
    return data_dir, rows


@pytest.mark.parametrize(
    "reader",
    ["bidaf_bias", *(pytest.param(x, marks=pytest.mark.extra) for x in ["bidaf", "fastqa"])],
)
def test_each_reader_learns_real_rows(reader, train, real_rows, tmp_path):
    data_dir, rows = real_rows
    assert 8 < sum(row.answers != (NO_ANSWER,) for row in rows) < 24
    trained = train(tmp_path, 200, reader, DATA_DIR=str(data_dir))
    assert score_sample(LevyScorer(), trained, rows)["f1"] > 85


def test_held_out_scores_are_recorded(run):
    before, after = support.read_lines(run / "evaluations.jsonl")
    assert before["scores"]["uwre_entity"] < 50 < 95 < after["scores"]["uwre_entity"]


def test_a_resumed_run_equals_an_unbroken_one(run, train, tmp_path):
    whole = jax.device_get(Reader.load(epath.Path(run)).weights)
    early = jax.device_get(train(tmp_path, 21).weights)
    assert not np.array_equal(early["no_answer_bias"], whole["no_answer_bias"])
    jax.tree.map(np.testing.assert_array_equal, jax.device_get(train(tmp_path, 60).weights), whole)
    with pytest.raises(UserError, match="holds another run"):
        train(tmp_path, 70, MIXTURE_OR_TASK_NAME="uwre_plus")


def test_offsets_hold_after_the_token(run, built):
    reader = Reader.load(epath.Path(run))
    rows = list(prepared.examples("uwre_entity", "test", built))[:40]
    plain, marked = (list(reader.answer_stream(x)) for x in (rows, map(with_token, rows)))
    assert [answer.answer for answer in plain] == [answer.answer for answer in marked]
    found = [(with_token(r), a) for r, a in zip(rows, marked, strict=True) if a.answer]
    assert found
    assert all(row.context[a.start : a.end] == a.answer for row, a in found)


def test_an_older_checkpoint_can_be_named(train, tmp_path):
    early = jax.device_get(train(tmp_path, 1).weights)
    late = jax.device_get(train(tmp_path, 2).weights)
    assert not np.array_equal(early["no_answer_bias"], late["no_answer_bias"])
    older = epath.Path(tmp_path, "checkpoints/1")
    assert reader_run(older)
    jax.tree.map(np.testing.assert_array_equal, jax.device_get(Reader.load(older).weights), early)


def test_long_texts_are_not_all_held_at_once(run, built, monkeypatch):
    monkeypatch.setattr(reader_module, "_ROUND_WINDOWS", 20)
    row = next(prepared.examples("uwre_entity", "test", built))
    rows = iter([dataclasses.replace(row, context="owl " * 400)] * 5)
    next(Reader.load(epath.Path(run)).answer_stream(rows))
    assert len(list(rows)) == 4


def test_damage_is_noticed(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    path = copy / "checkpoints/60/progress/metadata"
    progress = json.loads(path.read_text())
    progress["checksums"]["weights"]["no_answer_bias"] += 1
    path.write_text(json.dumps(progress))
    with pytest.raises(UserError, match="60 is damaged"):
        Reader.load(epath.Path(copy))


def test_a_checkpoint_that_is_cut_off_gives_one_line(run, built, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    for file in copy.glob("checkpoints/60/state/**/d/*"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    arguments = ["--model", copy, "--out", tmp_path / "out", "--data-dir", built]
    [line] = support.uqa_in_process(
        "relations", "evaluate", "uwre_entity", *arguments, expect=2
    ).stderr.splitlines()
    assert "60 is damaged" in line


@pytest.mark.parametrize(
    ("reader", "binding", "message"),
    [
        ("fastqa", "ABSTENTION=bias", "FastQA has no bias"),
        ("bidaf", "HIDDEN_SIZE=0", "HIDDEN_SIZE must be greater than 0"),
        ("bidaf", "OPTIMIZER=sgd", "OPTIMIZER must be 'adadelta' or 'adam'"),
        ("bidaf", "CONTEXT_LENGTHS=(2,)", "CONTEXT_LENGTHS must be greater than or equal to 4"),
        ("bidaf", "GLOVE_PATH=absent.txt", "absent.txt: cannot be read"),
        ("bidaf", "ACTIVATION_DTYPE=int8", "ACTIVATION_DTYPE must be 'float32' or 'mixed'"),
        (None, "RANDOM_SEED=1", "give --model one of"),
    ],
)
def test_a_bad_setting_is_named(train, tmp_path, reader, binding, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, 1, reader, [binding])


def test_the_command_evaluates_a_reader(run, built, tmp_path):
    arguments = ["--model", run, "--out", tmp_path, "--data-dir", built]
    printed = support.uqa_in_process(
        "relations", "evaluate", "uwre_entity", "uwre_challenge", *arguments
    )
    tasks = json.loads((tmp_path / "relations.json").read_text())["tasks"]
    entity, challenge = tasks["uwre_entity"], tasks["uwre_challenge"]
    assert entity["f1"] > 95
    assert f"{entity['f1']:.1f}" in printed.stdout
    assert sum(own["rows"] for own in entity["relations"].values()) == entity["rows"]
    assert all(name in (tmp_path / "relations.html").read_text() for name in entity["relations"])
    rows = support.read_lines(tmp_path / "predictions/uwre_challenge.jsonl")
    abstained = sum(row["prediction"] is None for row in rows)
    # As in the paper, a model that never saw the wrong entity answers all the same.
    assert challenge["accuracy"] == pytest.approx(100 * abstained / len(rows))
    assert challenge["accuracy"] < 50


def test_an_evaluation_resumes_takes_a_limit_and_is_compared(
    run, train, built, tmp_path, monkeypatch
):
    def evaluate(model, out, **options):
        data = Selection(names=["uwre_entity", "uwre_challenge"], data_dir=str(built))
        config = EvalConfig(model=str(model), data=data, output_dir=str(tmp_path / out), **options)
        return evaluation.evaluate(config)["tasks"]

    whole, asked, answer = evaluate(run, "whole"), [], Reader.answer_stream

    def stopping_once(reader, examples):
        asked.append(len(examples))
        if len(asked) == 2:
            raise KeyboardInterrupt
        return answer(reader, examples)

    monkeypatch.setattr(Reader, "answer_stream", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        evaluate(run, "stopped")
    assert evaluate(run, "stopped") == whole
    assert asked == [whole[task]["rows"] for task in ("uwre_entity", *["uwre_challenge"] * 2)]
    assert evaluate(run, "few", limit=20)["uwre_entity"]["rows"] == 20

    train(tmp_path / "untrained", 1)
    with pytest.raises(UserError, match="holds results of other weights"):
        evaluate(tmp_path / "untrained", "stopped")
    poor = evaluate(tmp_path / "untrained", "stopped", overwrite=True)
    [group] = compare([str(tmp_path / "stopped")], [str(tmp_path / "whole")]).groups()
    gain = group.datasets[0].difference
    assert [row.metric for row in group.datasets] == ["f1", "accuracy"]
    assert 0 < gain.low <= gain.value <= gain.high
    assert gain.value == pytest.approx(whole["uwre_entity"]["f1"] - poor["uwre_entity"]["f1"])
    with pytest.raises(UserError, match="different examples"):
        compare([str(tmp_path / "few")], [str(tmp_path / "whole")])


@pytest.mark.slow
def test_the_grid_draws_everything_and_resumes(run, built, reader_gin, tmp_path, monkeypatch):
    out = epath.Path(tmp_path)

    def configure(reader, macros):
        return support.reader_config(reader, reader_gin, TRAIN_STEPS=2, **macros)

    grid = Grid(out=out, data_dir=str(built), configure=configure, others=[str(run)])
    results = grid.run()
    assert len(results) == 10
    mixed = next(x for x in results if x["data"] == "squad_and_uwre_1k")
    assert mixed["rows"] - 7 == mixed["uwre_rows"] == prepared.count("uwre_1k", "train", built)
    findings.write_findings(results, out)
    page = (out / "relations.html").read_text()
    assert (page.count("<h2>Table"), page.count("<h2>Figure"), page.count("<svg")) == (4, 2, 2)
    assert "SQuAD + UWRE+" in (out / "figure3.svg").read_text()

    assert (out / "tables.md").read_text().count("| as given |") == 2

    monkeypatch.delattr(Reader, "answer_stream")
    monkeypatch.delattr(ReaderJob, "step")
    assert grid.run() == results
    (out / "grid.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match=r"grid\.json has format version 2"):
        findings.check_owned(out)
