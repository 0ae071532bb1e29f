"""`uqa evaluate` with a real model."""

import dataclasses
import json
import re
import shutil
import signal
import socket
import statistics
import sys
import tracemalloc
from pathlib import Path

import pytest
from etils import epath

from tests import bucket, support
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.datasets.user_files import read_examples
from unifiedqa_v2.errors import Interrupted, UserError
from unifiedqa_v2.evaluation import identity, tasks
from unifiedqa_v2.evaluation.folder import ResultsFolder
from unifiedqa_v2.evaluation.scorers import QuestionScorer
from unifiedqa_v2.model.formats import stored
from unifiedqa_v2.model.formats.huggingface.writing import write_huggingface
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.weights import count_parameters
from unifiedqa_v2.storage.locks import claim

ROWS = list(support.questions(12, seed=1))
SMALL_BLOCKS = "from unifiedqa_v2.evaluation import tasks; tasks._BLOCK_EXAMPLES = 4"
KILLED_AFTER_A_BLOCK = """
import os
from unifiedqa_v2.evaluation.folder import ResultsFolder
add = ResultsFolder.add_block
ResultsFolder.add_block = lambda *arguments: (add(*arguments), os.kill(os.getpid(), 9))
"""


@pytest.fixture
def evaluate(uqa, toy_run, write):
    write("own.jsonl", ROWS)
    return lambda *flags, model=toy_run, out="out": uqa(
        "evaluate", "--model", model, "--out", out, *flags
    )


@pytest.fixture
def asked(monkeypatch):
    """The ids of the examples that reach the model, which gets four at a time."""
    ids, predict = [], QuestionScorer.predict

    def spy(scorer, model, examples):
        ids.extend(example.id for example in examples)
        return predict(scorer, model, examples)

    monkeypatch.setattr(QuestionScorer, "predict", spy)
    monkeypatch.setattr(tasks, "_BLOCK_EXAMPLES", 4)
    return ids


@pytest.fixture
def interrupt(evaluate, asked, monkeypatch):
    """Evaluates own.jsonl, with Ctrl-C once the first block is saved."""
    add = ResultsFolder.add_block

    def add_and_stop(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    def run():
        with monkeypatch.context() as patch, pytest.raises(Interrupted, match="resumes"):
            patch.setattr(ResultsFolder, "add_block", add_and_stop)
            evaluate("own.jsonl")
        asked.clear()

    return run


def start_with(monkeypatch, code):
    """Commands that `support` starts run this first."""
    monkeypatch.setattr(support, "UQA", [sys.executable, "-c", f"{code}\n{support.MAIN}"])


def results(out="out"):
    return json.loads(Path(out, "results.json").read_text())


def predictions(task="own.jsonl", out="out"):
    return support.read_lines(Path(out, "predictions", f"{task}.jsonl"))


def contents(out="out"):
    return {p.relative_to(out): p.read_bytes() for p in Path(out).rglob("*") if p.is_file()}


def nudged(stored, weight, index):
    def read(name, part):
        array = stored.read(name, ()).copy()
        if name == weight:
            array[index] += 0.001
        return array[part]

    return dataclasses.replace(stored, read=read)


def test_tasks_and_files(evaluate, prepare, uqa, toy_run):
    open_rows = [row for row in ROWS if "options" not in row][:3]
    long = {"question": "first word?", "context": "red " * 100, "answer": "salt"}
    prepare("squad2", "validation", [*open_rows, long])
    prepare("mmlu", "test", [row for row in ROWS if "options" in row])
    shown = evaluate("squad2", "mmlu", "own.jsonl")

    found = results()
    assert (found["format_version"], found["pending"]) == (1, [])
    assert found["setup"]["step"] == open_model(toy_run).step
    assert found["setup"]["parameters"] == count_parameters(open_model(toy_run).config)
    keys = ["domain", "split", "metric", "paper_metric", "examples"]
    assert {name: [task[key] for key in keys] for name, task in found["tasks"].items()} == {
        "squad2": ["in", "validation", "squad2_f1", "squad2_f1_paper", 4],
        "mmlu": ["out", "test", "choice", "choice_paper", 4],
        "own.jsonl": ["other", None, "choice+f1", None, 12],
    }
    model = UnifiedQA.load(toy_run)
    assert [(row["id"], row["prediction"], row["cut"]) for row in predictions()] == [
        (one.id, one.answer, one.cut) for one in model.answer_batch(ROWS)
    ]
    for key, metric in [("score", "squad2_f1"), ("paper_score", "squad2_f1_paper")]:
        lines = uqa("score", "--metric", metric, "out/predictions/squad2.jsonl").splitlines()
        mean = 100 * statistics.fmean(json.loads(line)["score"] for line in lines)
        score = found["tasks"]["squad2"][key]
        assert score["low"] < score["value"] == pytest.approx(mean)
    cut = [row["cut"] for row in predictions("squad2")]
    assert cut[-1] and found["tasks"]["squad2"]["cut"] == sum(cut) < 4
    assert re.search(rf"squad2_f1 +4 +{25 * sum(cut)}\.0%", shown)
    assert str(found["setup"]["step"]) in found["curves"]["training loss"]
    assert "training loss</text>" in Path("out/report.html").read_text()


def test_an_unlabelled_split_gives_predictions_beside_the_usual_split(evaluate, prepare):
    prepare("boolq", "validation", ROWS)
    prepare("boolq", "test", [{"question": r["question"], "context": r["context"]} for r in ROWS])
    evaluate("boolq")
    assert "unlabelled" in evaluate("boolq", "--split", "test")
    found = results()["tasks"]
    assert found["boolq"]["score"] and found["boolq.test"]["score"] is None
    assert [row["score"] for row in predictions("boolq.test")] == [None] * 12


def test_a_train_split_stays_out_of_the_in_domain_average(evaluate, prepare):
    prepare("boolq", "train", ROWS)
    assert "In domain" not in evaluate("boolq", "--split", "train")
    assert results()["tasks"]["boolq.train"]["domain"] == "other"


def test_a_runs_config_gives_the_model_and_its_training_file_shows_as_leaked(uqa, toy_run):
    uqa("evaluate", "--gin_file", toy_run / "config.gin", "--out", "out", "--limit", 12)
    found = results()
    assert found["setup"]["model"] == str(toy_run)
    assert found["tasks"]["train.jsonl"]["overlap"]["sources"] == {"train.jsonl": 12}
    assert max(int(row["id"][1:]) for row in predictions("train.jsonl")) > 1000


def test_a_runs_damaged_records_do_not_cost_the_report(evaluate, toy_run, caplog):
    shutil.copytree(toy_run, "run")
    for name in ("metrics.jsonl", "config.gin"):
        Path("run", name).write_text("A = ('\n")
    assert "Overlap could not be checked" in evaluate("own.jsonl", model="run")
    assert "config.gin cannot be" in caplog.text
    assert Path("out/report.html").exists()


def test_a_recipe_is_accepted_and_its_omissions_apply_to_its_own_mixture(evaluate, prepare):
    Path("mine.gin").write_text('include "recipes/unifiedqa_v1.gin"\nWITHOUT_TASKS = ["[!b]*"]')
    prepare("boolq", "validation", ROWS)
    evaluate("--gin_file", "mine.gin", "--gin_bindings", "TASK_FEATURE_LENGTHS=None")
    evaluate("own.jsonl", "--gin_file", "mine.gin", "--gin_bindings", "TASK_FEATURE_LENGTHS=None")
    assert list(results()["tasks"]) == ["boolq", "own.jsonl"]


@pytest.mark.parametrize(
    ("flags", "places", "message"),
    [
        (["boolk"], {}, "did you mean boolq"),
        (["boolq"], {}, "uqa prepare boolq"),
        ([], {}, "name a task"),
        (["own.jsonl", "bad.jsonl"], {}, r"bad\.jsonl.*line 2"),
        (["own.jsonl", "--limit", 0], {}, "greater than 0"),
        (["own.jsonl", "--split", "test"], {}, "apply to tasks"),
        (["boolq", "--split", "dev"], {}, "one of train, validation, test"),
        (["own.jsonl"], {"model": "./nowhere/at/all"}, "no model at"),
        (["own.jsonl"], {"out": "own.jsonl/out"}, "not a writable folder"),
    ],
)
def test_mistakes_show_before_any_work(evaluate, write, asked, flags, places, message):
    write("bad.jsonl", [ROWS[0], {"context": "no question"}])
    with pytest.raises(UserError, match=message):
        evaluate(*flags, **places)
    assert not asked and not Path("out").exists()


def test_a_folder_in_use_or_with_anothers_report_is_refused(evaluate):
    with claim(epath.Path("out")), pytest.raises(UserError, match="in use"):
        evaluate("own.jsonl")
    Path("out/report.html").write_text("mine")
    with pytest.raises(UserError, match=r"would overwrite out/report\.html"):
        evaluate("own.jsonl")


def test_a_killed_evaluation_resumes_to_the_same_files(evaluate, asked, toy_run, monkeypatch):
    start_with(monkeypatch, SMALL_BLOCKS + KILLED_AFTER_A_BLOCK)
    support.uqa("evaluate", "own.jsonl", "--model", toy_run, "--out", "out", expect=-signal.SIGKILL)
    assert results()["pending"] == ["own.jsonl"]
    evaluate("own.jsonl")
    assert asked == [row["id"] for row in ROWS[4:]]
    evaluate("own.jsonl", out="unbroken")
    assert contents() == contents("unbroken")


def test_saved_blocks_are_not_used_for_other_data(evaluate, interrupt, asked, write):
    interrupt()
    write("own.jsonl", [ROWS[0] | {"answer": ROWS[0]["options"]}, *ROWS[1:]])
    evaluate("own.jsonl")
    assert len(asked) == 12


def test_a_run_that_has_trained_on_is_another_model(evaluate, interrupt, asked, toy_run):
    interrupt()
    shutil.copytree(toy_run, "later")
    step = open_model("later").step
    command = ["train", "--gin_file", "later/config.gin", "--out", "later", "--steps", step + 1]
    support.uqa(*command)
    evaluate("own.jsonl", model="later")
    assert len(asked) == 12

    before = contents()
    with pytest.raises(UserError, match=rf"other weights \(later at step {step + 1:,}\)"):
        evaluate("own.jsonl", model=f"later/checkpoints/{step}")
    assert contents() == before
    evaluate("own.jsonl", "--overwrite", model=f"later/checkpoints/{step}")
    assert results()["setup"]["step"] == step
    # The same weights, under another name.
    evaluate("own.jsonl")
    assert len(asked) == 24


def test_other_models_are_told_apart_by_content(toy_run, monkeypatch):
    toy, weight = open_model(toy_run), "encoder/layers_0/attention/query/kernel"
    models = {"a": toy, "copy": toy}
    models |= {"last": nudged(toy, weight, (-1, -1)), "all": nudged(toy, weight, ...)}
    for name, model in models.items():
        Path(name).mkdir()
        write_huggingface(model, Path(name))

    def same_as_a():
        found = {name: identity.model_fingerprint(open_model(name)) for name in models}
        return [name for name in found if found[name] == found["a"]]

    assert same_as_a() == ["a", "copy"]
    monkeypatch.setattr(stored, "_MOST_PARAMETERS_READ_WHOLE", 0)
    monkeypatch.setattr(stored, "_CORNER", 4)
    assert same_as_a() == ["a", "copy", "last"]


def test_earlier_results_are_kept_or_refused_but_never_lost(evaluate, asked, write):
    evaluate("own.jsonl", "--limit", 4)
    evaluate("own.jsonl")
    first = results()["tasks"]["own.jsonl"]
    assert first["examples"] == 12
    evaluate(write("other.jsonl", ROWS[:4]))
    assert results()["tasks"]["own.jsonl"] == first
    before = contents()
    for flags, message in [
        (["own.jsonl", "--limit", 4], "on other examples"),
        ([write("elsewhere/own.jsonl", ROWS[::-1])], "on other examples"),
        (
            ["own.jsonl", "--gin_bindings", "TASK_FEATURE_LENGTHS={'inputs': 32, 'targets': 12}"],
            "with input_length 64",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate(*flags)
        assert contents() == before

    asked.clear()
    Path("out/predictions/other.jsonl.jsonl").write_text("")
    evaluate("own.jsonl", "other.jsonl")
    assert len(asked) == 4
    assert contents() == before


def test_two_processes_resume_what_only_the_lead_can_see(interrupt, toy_run, monkeypatch):
    interrupt()
    start_with(monkeypatch, SMALL_BLOCKS)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        job = {"UQA_COORDINATOR": f"127.0.0.1:{probe.getsockname()[1]}", "UQA_PROCESS_COUNT": "2"}
    command = ["evaluate", "own.jsonl", "--model", toy_run, "--out"]
    processes = [
        support.start(*command, out, env=job | {"UQA_PROCESS_INDEX": str(index)})
        for index, out in enumerate(["out", "other-host"])
    ]
    lead, other = map(support.finish, processes)
    assert "Reused 4 saved predictions" in lead.stderr
    assert "own.jsonl" in lead.stdout and "own.jsonl" not in other.stdout
    assert not Path("other-host").exists()
    examples = list(read_examples("own.jsonl"))
    alone = [one.text for one in UnifiedQA.load(toy_run).generate(examples)]
    assert [row["prediction"] for row in predictions()] == alone


def test_a_small_evaluation_to_a_bucket_imports_nothing_heavy(toy_run, write, monkeypatch):
    Path("hf").mkdir()
    write_huggingface(open_model(toy_run), Path("hf"))
    start_with(monkeypatch, "import atexit, sys; atexit.register(lambda: print(*sys.modules))")
    out = f"gs://{bucket.NAME}/out"
    with bucket.serving(Path.cwd()) as (served, env):
        command = ["evaluate", write("own.jsonl", ROWS), "--model", "hf", "--out", out]
        done = support.uqa(*command, env=env)
        for name, content in served.objects.items():
            Path("copy", name).parent.mkdir(parents=True, exist_ok=True)
            Path("copy", name).write_bytes(content)
        assert f"copy/out - {out}" in support.uqa("compare", out, "copy/out", env=env).stdout
    files = ["out/predictions/own.jsonl.jsonl", "out/report.html", "out/results.json"]
    assert sorted(served.objects) == files
    modules = set(done.stdout.splitlines()[-1].split())
    assert "jinja2" in modules
    assert not modules & {"tensorflow", "seqio", "matplotlib", "tensorboardX"}


def test_memory_does_not_grow_with_the_file(write, scripted):
    def peak(count):
        rows = ({"question": "q", "context": "word " * 400, "answer": "a"} for _ in range(count))
        name = write(f"{count}.jsonl", rows)
        tracemalloc.start()
        try:
            scripted(f"out{count}", [name], lambda example: "a")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1500) < 1.2 * peak(500)
