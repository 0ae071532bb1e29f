"""What a run trains on: files, catalogue tasks, and other projects' seqio tasks."""

import json
import subprocess
import sys

import pytest

from tests import support
from unifiedqa_v2 import locations
from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.datasets.user_files import read_examples
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.templates import UNIFIEDQA, Template
from unifiedqa_v2.training import data, tokenising
from unifiedqa_v2.training.t5_job import T5Job

OTHER_PROJECT = """
import os, seqio, tensorflow as tf
from unifiedqa_v2.tasks import output_features

@seqio.map_over_dataset
def split(line):
    columns = tf.strings.split(line, "\\t")
    return {"inputs": columns[0], "targets": columns[1]}

steps = [split, seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim]
lines = seqio.TextLineDataSource({"train": os.path.abspath("theirs.tsv")})
read = lambda split, shuffle_files, seed=None: tf.data.TextLineDataset("theirs.tsv")
made = seqio.FunctionDataSource(read, ["train"])
seqio.TaskRegistry.add("theirs", lines, output_features(), steps)
seqio.TaskRegistry.add("made", made, output_features(), steps)
seqio.MixtureRegistry.add("both", [("theirs", 2), ("made", 1), ("uqa_boolq", 1)])
"""


def config_for(*names, **macros):
    return support.training_config(MIXTURE_OR_TASK_NAME=[*map(str, names)], **macros)


def fingerprint(config, vocabulary, template=UNIFIEDQA):
    loaded = data.load_data(config, vocabulary, template)
    return [cache.fingerprint for cache in loaded.caches.values()]


@pytest.fixture
def boolq(toy_file):
    for split in ("train", "validation"):
        prepared.write("boolq", split, locations.data_dir(), read_examples(toy_file))


def test_the_cache_follows_the_data_the_vocabulary_and_the_encoding(tmp_path, monkeypatch):
    file, toy = (
        support.write_questions(tmp_path / "q.jsonl", 20),
        Vocabulary(support.toy_vocabulary()),
    )
    first = fingerprint(config_for(file), toy)
    assert fingerprint(config_for(file), hub.standard_vocabulary()) != first

    edited, renamed = Template(), Template()
    edited.target_text = renamed.target_text = lambda example, answer: "cat"
    renamed.name = "other"
    assert fingerprint(config_for(file), toy, edited) == first
    assert fingerprint(config_for(file), toy, renamed) != first
    monkeypatch.setattr(tokenising, "_code_fingerprint", lambda: "edited")
    assert fingerprint(config_for(file), toy, edited) != first
    monkeypatch.undo()

    support.write_questions(file, 20, seed=1)
    assert fingerprint(config_for(file), toy) != first


def test_a_tenth_of_a_file_is_held_out_by_passage(tmp_path):
    rows = [
        {"question": f"cat {n}?", "context": f"passage {n // 4}", "answer": "dog"}
        for n in range(400)
    ]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    loaded = data.load_data(config_for(tmp_path / "q.json"), hub.standard_vocabulary(), UNIFIEDQA)
    held_out = list(loaded.validation[0][0].examples())
    assert len(held_out) == 40 and len({example.context for example in held_out}) == 10
    assert len(loaded.caches["q.json"]) == 360


@pytest.mark.parametrize(("count", "rows", "passes"), [(4, 1, (20, 21)), (5000, 8, (3, 3.1))])
def test_the_batch_and_the_steps_suit_the_data(count, rows, passes, toy_gin, tmp_path):
    file = support.write_questions(tmp_path / "q.jsonl", count)
    macros = {"MODEL_DIR": str(tmp_path / "run"), "MIXTURE_OR_TASK_NAME": str(file)}
    job = T5Job(support.training_config(str(toy_gin), bindings=["BATCH_SIZE=None"], **macros))
    taken = job.steps * job.rows * 64 / len(job.data.caches["q.jsonl"].tokens)
    assert job.rows == rows and passes[0] <= taken <= passes[1]


def test_a_catalogue_task_trains_and_is_evaluated_without_tensorflow(
    boolq, train_command, tmp_path
):
    blocked = "import sys; sys.modules.update(tensorflow=None, seqio=None); " + support.MAIN
    command = train_command(tmp_path, file="uqa_boolq", steps=2, evaluate=True)
    subprocess.run([sys.executable, "-c", blocked, *map(str, command)], check=True)
    assert "boolq" in support.read_lines(tmp_path / "evaluations.jsonl")[-1]["scores"]


@pytest.mark.slow
def test_another_projects_mixture_trains_at_its_rates(boolq, toy_gin, tmp_path):
    (tmp_path / "their_tasks.py").write_text(OTHER_PROJECT)
    (tmp_path / "theirs.tsv").write_text("cat dog\towl\n" * 30)
    lengths = {"inputs": 64, "targets": 12}
    command = [
        *("train", "--gin_file=models/tiny.gin", "--out=run", "--steps=2", "--eval-every=0"),
        *("--gin.MIXTURE_OR_TASK_MODULE=their_tasks", "--gin.MIXTURE_OR_TASK_NAME='both'"),
        f"--gin.TASK_FEATURE_LENGTHS={lengths}",
    ]
    support.uqa(*command, cwd=tmp_path)
    trained_on = json.loads((tmp_path / "run/run.json").read_text())["data"]
    assert {n: task["rate"] for n, task in trained_on.items()} == {
        "theirs": 0.5,
        "made": 0.25,
        "uqa_boolq": 0.25,
    }
    # Our own task has the same tokens through seqio as it has without.
    direct = fingerprint(
        config_for("boolq", TASK_FEATURE_LENGTHS=lengths), hub.standard_vocabulary()
    )
    assert [trained_on["uqa_boolq"]["tokens"]] == direct

    (tmp_path / "theirs.tsv").write_text("cat dog\towl\n" * 29 + "cat dog\tred\n")
    said = support.uqa(*command, cwd=tmp_path, expect=2).stderr
    assert "theirs tokens changed" in said and "made tokens changed" in said
    mismatched = [*command, f"--gin_file={toy_gin}", "--out=other"]
    assert "another vocabulary" in support.uqa(*mismatched, cwd=tmp_path, expect=2).stderr
