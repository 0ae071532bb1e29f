"""Another project's seqio tasks, scored by their own postprocessors and metrics."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests import support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.comparison import compare

ROWS = [row for row in support.questions(60, seed=3) if "options" not in row]
MODULE = """
import json, numpy as np, seqio, tensorflow as tf

def read(split, shuffle_files, seed=None):
    rows = json.load(open({rows!r}))
    columns = {{
        "inputs": [f"first word? \\\\n {{row['context']}}" for row in rows],
        # Every fourth gold is not what the model has learnt.
        "targets": [row["answer"] if n % 4 else "salt" for n, row in enumerate(rows)],
        "weight": [1 + n % 2 for n in range(len(rows))],
    }}
    return tf.data.Dataset.from_tensor_slices(columns)

def postprocess(text, example, is_target):
    return (text.upper(), int(example["weight"])) if is_target else text.upper()

def weighted(targets, predictions):
    right = [gold == said for (gold, _), said in zip(targets, predictions)]
    share = np.average(right, weights=[weight for _, weight in targets])
    return {{"weighted": seqio.metrics.Scalar(share), "note": seqio.metrics.Text("ignored")}}

def likelihood(targets, scores):
    return {{"likelihood": np.mean(scores)}}

def confidence(targets, predictions, aux_values):
    return {{"confidence": np.mean(aux_values["scores"])}}

vocabulary = seqio.SentencePieceVocabulary({vocabulary!r})
features = {{name: seqio.Feature(vocabulary) for name in ("inputs", "targets")}}
steps = [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim]
for name, splits in [("theirs.v1", ["train", "validation", "hard"]), ("bare", ["train"])]:
    seqio.TaskRegistry.add(
        name, seqio.FunctionDataSource(read, splits), features, steps,
        postprocess_fn=postprocess, metric_fns=[weighted, likelihood, confidence],
    )
seqio.MixtureRegistry.add("theirs_too", ["theirs.v1", "bare"], default_rate=1)
"""


@pytest.fixture(scope="module")
def module(toy_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "rows.json").write_text(json.dumps(ROWS))
    paths = {"rows": str(folder / "rows.json"), "vocabulary": str(toy_run / "spiece.model")}
    (folder / "scored_tasks.py").write_text(MODULE.format(**paths))
    sys.path.append(str(folder))
    yield "--gin_bindings=MIXTURE_OR_TASK_MODULE=scored_tasks"
    import seqio

    seqio.MixtureRegistry.remove("theirs_too")
    for name in ("theirs.v1", "bare"):
        seqio.TaskRegistry.remove(name)


@pytest.fixture(scope="module")
def expected(toy_run):
    """Worked out through the class, with no seqio."""
    model = UnifiedQA.load(toy_run)
    golds = [row["answer"] if n % 4 else "salt" for n, row in enumerate(ROWS)]
    generated = list(model.generate(ROWS))
    right = [(1 + n % 2) * (x.text == golds[n]) for n, x in enumerate(generated)]
    inputs = list(model._whole(ROWS))
    targets = {
        id(x): model.vocabulary.encode([gold]) for x, gold in zip(inputs, golds, strict=True)
    }
    scored = model.engine.run(inputs, candidates=lambda items, _: [targets[id(x)] for x in items])
    return {
        "weighted": sum(right) / (1.5 * len(ROWS)),
        "likelihood": sum(output.log_likelihoods[0] for output in scored) / len(ROWS),
        "confidence": sum(x.log_probability for x in generated) / len(ROWS),
    }


def test_a_mixture_is_scored_beside_a_file_and_compared(module, expected, toy_run, uqa, write):
    command = ["evaluate", "--model", toy_run, module, "theirs_too", write("own.jsonl", ROWS)]
    assert f"{expected['weighted']:.3f}" in uqa(*command, "--out", "out")
    tasks = json.loads(Path("out/results.json").read_text())["tasks"]
    assert [*tasks] == ["own.jsonl", "theirs.v1"]
    metrics = tasks["theirs.v1"]["metrics"]
    assert {name: x["value"] for name, x in metrics.items()} == pytest.approx(expected, rel=1e-4)
    assert all(x["low"] < x["value"] < x["high"] for x in metrics.values())
    assert 0.5 < expected["weighted"] < 0.9 and "weighted" in Path("out/report.html").read_text()

    shutil.copytree("out", "again")
    uqa(*command, "--out", "again")
    same = compare(["out"], ["again"]).groups()[0].datasets[1]
    assert (same.metric, same.difference.low, same.difference.high) == ("weighted", 0, 0)


def test_a_task_has_its_own_splits(module, toy_run, uqa):
    command = ["evaluate", "--model", toy_run, module, "--out", "out"]
    assert "theirs.v1.hard" in uqa(*command, "theirs.v1", "--split", "hard", "--limit", 5)
    with pytest.raises(UserError, match="has a validation split"):
        uqa(*command, "bare")


def test_training_reports_a_tasks_own_metrics(module, expected, toy_run, uqa):
    lengths = "--gin_bindings=TASK_FEATURE_LENGTHS={'inputs': 64, 'targets': 12}"
    uqa("train", "theirs_too", "--model", toy_run, module, lengths, "--out", "run", "--steps", 1)
    before, _ = support.read_lines(Path("run/evaluations.jsonl"))
    wanted = {f"theirs.v1/{name}": value for name, value in expected.items()}
    assert before["scores"] == pytest.approx(wanted, rel=1e-4)
