"""`uqa train`, `answer` and `show` as a user meets them."""

import json
import signal
import subprocess
import sys

import pytest

from tests import support
from unifiedqa_v2.runtime.allocator import TUNABLES

ON_A_CPU = "on 1 CPU in float32, with the unifiedqa template\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bolq"], "no task or mixture named 'bolq'; did you mean boolq"),
        (["race"], "run `uqa prepare race"),
        (["unifiedqa_v2"], "of 27 tasks have no prepared train split"),
        (["absent.csv"], "absent.csv: there is no such file"),
        (["q.jsonl", "--model", "./nowhere"], "no model at ./nowhere"),
        (["q.jsonl"], "name a model"),
        (["boolq", "--data-dir", "sg://data"], "sg://data: a path is local, or starts with gs://"),
        (["race", "uwre_entity"], "run `uqa prepare race` and `uqa relations build`"),
        (["q.jsonl", "--gin.TRAIN_STEP=5"], "TRAIN_STEP; did you mean TRAIN_STEPS"),
        (["q.jsonl", "--gin.OPTIMIZER=banana"], "OPTIMIZER must be 'adafactor' or 'adamw'"),
        (["q.jsonl", "--gin.EVAL_LIMIT=5"], "does not use the gin setting EVAL_LIMIT"),
        (["q.jsonl", "--gin.T5X_PARTITIONS=2"], "does not use the gin setting T5X_PARTITIONS"),
        (["q.jsonl", "--gin.a/Schedule.log_period=2"], "does not use the gin setting a/Schedule"),
        (["q.jsonl", "--gin_file=glove.gin"], "does not use the gin setting GLOVE_PATH"),
        (["q.jsonl", "--gin.NUM_HEADS=4"], "EMB_DIM has no value; add --gin_file=models/SIZE"),
        (["q.jsonl", "--gin.TrainConfig.stepz=5"], "'stepz'"),
        (["q.jsonl", "--gin.TRAIN_STEPS=many"], "TRAIN_STEPS must be a valid integer, not 'many'"),
        (["q.jsonl", "--gin.DROPOUT_RATE=1"], "DROPOUT_RATE must be"),
        (["q.jsonl", "--steps", "0"], "TRAIN_STEPS must be greater than 0"),
        (["q.jsonl", "--gin_file=models/smal.gin"], "did you mean models/small.gin"),
        (["q.jsonl", "--gin_file=broken.gin"], "broken.gin, line 2"),
        (["--gin_file=recipes/unifiedqa_v2.gin"], "add --gin_file=models/SIZE.gin"),
        (["q.jsonl", "--gin_file=models/base.gin", "--model=google-t5/t5-small"], "emb_dim is 768"),
    ],
)
def test_a_mistake_in_training_is_one_line_and_leaves_no_folder(
    arguments, message, mistake, tmp_path
):
    support.write_questions(tmp_path / "q.jsonl", 5)
    (tmp_path / "broken.gin").write_text("TRAIN_STEPS = 5\nBATCH_SIZE = = 2\n")
    (tmp_path / "glove.gin").write_text("GLOVE_PATH = 'glove.txt'\n")
    assert message in mistake("train", "--out", "run", *arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("answer -q why", "LEARNING_RATE"),
        ("answer -q why", "NUM_MICROBATCHES"),
        ("answer -q why", "DATA_DIR"),
        ("evaluate boolq --gin_file=recipes/quickstart.gin", "TRAIN_STEPS"),
        ("evaluate boolq --gin_file=recipes/quickstart.gin", "Schedule.log_period"),
        ("relations train boolq --model bidaf", "Z_LOSS"),
    ],
)
def test_a_setting_of_another_command_is_refused(command, setting, mistake):
    assert f"not use the gin setting {setting}" in mistake(*command.split(), f"--gin.{setting}=1")


def test_a_users_own_macro_and_a_file_for_several_commands_are_accepted(mistake, tmp_path):
    (tmp_path / "mine.gin").write_text("RATE = 0.1\nLEARNING_RATE = %RATE\nEVAL_LIMIT = 5\n")
    flags = ["--gin_file=mine.gin", "--gin.RATE=0.2", "--gin.Schedule.log_period=3"]
    assert "no such file" in mistake("train", "a.csv", "--out", "run", *flags)
    assert "name a model" in mistake("answer", "-q", "why", "--gin_file=mine.gin")


def test_folders_named_like_those_of_gin_do_no_harm(mistake, tmp_path, monkeypatch):
    for name in ("runs", "models", "recipes"):
        (tmp_path / name).mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert "no such file" in mistake("train", "a.csv", "--gin_file=models/tiny.gin", "--out", "run")


def test_a_run_folder_holds_its_records_and_its_config_repeats_it(toy_run, tmp_path):
    lines = support.read_lines(toy_run / "metrics.jsonl")
    assert lines[-1]["loss"] < lines[0]["loss"] / 4 and lines[-1]["tokens_per_second"] > 0
    before, *_, after = support.read_lines(toy_run / "evaluations.jsonl")
    assert before["scores"]["train.jsonl"] < 20 and after["scores"]["train.jsonl"] > 90
    assert any((toy_run / "tensorboard").iterdir())
    support.uqa_in_process(
        "train", "--gin_file", toy_run / "config.gin", "--out", tmp_path, "--steps", 10
    )
    assert support.read_lines(tmp_path / "metrics.jsonl")[0]["loss"] == lines[0]["loss"]


def test_answer_prints_one_answer_or_a_line_of_json_for_each(toy_run, tmp_path):
    one = support.uqa("answer", "--model", toy_run, "-q", "first word?", "-c", "Blue milk one")
    assert (one.stdout, one.stderr) == ("Blue\n", f"Answering {ON_A_CPU}")
    file, output = tmp_path / "q.csv", tmp_path / "answers.jsonl"
    file.write_text("question,A,B,context\nfirst word?,cat,one,cat one\nfirst word?,,,red town\n")
    support.uqa("answer", "--model", toy_run, file, "--output", output)
    choice, span = support.read_lines(output)
    assert list(choice) == ["id", "answer", "generated", "score", "choice", "probabilities"]
    assert list(span) == ["id", "answer", "generated", "score", "start", "end"]


def test_a_bad_row_is_named_before_any_answer(mistake, toy_run, tmp_path):
    file = support.write_questions(tmp_path / "q.jsonl", 3)
    file.write_text(file.read_text() + '{"question": ""}\n')
    assert "line 4" in mistake("answer", "--model", toy_run, file, "--output", "answers.jsonl")
    assert [path.name for path in tmp_path.iterdir()] == ["q.jsonl"]


@pytest.mark.extra
def test_ctrl_c_leaves_the_output_as_it_was_and_a_closed_pipe_is_quiet(toy_run, tmp_path):
    file, output = support.write_questions(tmp_path / "q.jsonl", 20_000), tmp_path / "answers.jsonl"
    output.write_text("earlier\n")
    process = support.start("answer", "--model", toy_run, file, "--output", output)
    support.wait_for(process, lambda: any(map(support.has_lines, tmp_path.glob(".*incomplete"))))
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in support.finish(process, 130).stderr
    assert output.read_text() == "earlier\n" and len(list(tmp_path.iterdir())) == 2

    process = support.start("answer", "--model", toy_run, file)
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == f"Answering {ON_A_CPU}" and process.wait() == 1


@pytest.mark.parametrize(
    "body",
    [
        "kept = set(); held = weakref.ref(kept, press); del kept; time.sleep(600)",
        "import pressing; time.sleep(600)",
        "threading.Thread(target=threading.Event().wait).start(); press()",
    ],
    ids=["in a callback", "in an import", "while a thread works on"],
)
def test_ctrl_c_ends_a_command_wherever_it_lands(body, tmp_path):
    (tmp_path / "pressing.py").write_text("import __main__; __main__.press(); print('loaded')")
    program = f"""
import signal, threading, time, weakref
from unifiedqa_v2.cli.main import app, main
def press(_=None): signal.raise_signal(signal.SIGINT)
@app.command()
def wait():
    {body}
main()
"""
    command = [sys.executable, "-c", program, "wait"]
    done = subprocess.run(command, capture_output=True, cwd=tmp_path, timeout=300)
    assert (done.returncode, done.stderr) == (130, b"")
    assert (b"loaded" in done.stdout) == ("import" in body)


def test_ctrl_c_in_an_evaluation_says_how_to_go_on(toy_run, tmp_path):
    file, out = support.write_questions(tmp_path / "q.jsonl", 20_000), tmp_path / "scores"
    process = support.start("evaluate", "--model", toy_run, "--out", out, file)
    support.wait_for(process, (out / "results.json").exists)
    process.send_signal(signal.SIGINT)
    said = support.finish(process, 130).stderr.removeprefix(f"Evaluating {ON_A_CPU}")
    assert said == "uqa: stopped; the same command resumes\n"


def test_answer_reads_standard_input_and_needs_no_cache(toy_run, tmp_path):
    file = tmp_path / "q.jsonl"
    file.write_text('{"question": "first word?", "context": "red town"}\n' * 3)
    unwritable = {"UQA_CACHE_DIR": str(file / "cache")}
    with file.open() as lines:
        done = support.uqa("answer", "--model", toy_run, "-", stdin=lines, env=unwritable)
    assert (len(done.stdout.splitlines()), done.stderr) == (3, f"Answering {ON_A_CPU}")


@pytest.mark.skipif(sys.platform != "linux", reason="sets glibc's allocator")
def test_the_command_restarts_once_with_its_allocator_and_the_users_settings_last():
    program = """
import os, sys
from unifiedqa_v2.cli import main
main.main = lambda: print(os.environ["GLIBC_TUNABLES"], sys.argv[1])
from unifiedqa_v2.__main__ import start
start()
"""
    own = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0"}
    printed = subprocess.check_output([sys.executable, "-c", program, "a b"], env=own, text=True)
    assert printed == f"{TUNABLES}:glibc.malloc.hugetlb=0 a b\n"
    own["JAX_PLATFORMS"] = "tpu,cpu"
    printed = subprocess.check_output([sys.executable, "-c", program, "a b"], env=own, text=True)
    assert printed == "glibc.malloc.hugetlb=0 a b\n"


def test_show_gives_what_the_model_sees(tmp_path):
    (tmp_path / "q.csv").write_text("question,A,B,context,answer\nWho's Ann's?,Me,You,It is.,B\n")
    assert json.loads(support.uqa_in_process("show", tmp_path / "q.csv", "--json").stdout) == {
        "id": "1",
        "input": "whos anns? \\n (a) me (b) you \\n it is.",
        "target": "you",
        "answers": ["You"],
        "options": ["Me", "You"],
    }


def test_every_command_has_an_example_and_help_imports_nothing_heavy():
    program = """
import sys, typer
from unifiedqa_v2.cli.main import app
commands = [typer.main.get_command(app)]
for command in commands:
    commands += getattr(command, "commands", {}).values()
    assert "Example: uqa" in command.help, command.name
assert len(commands) > 10 and not {"jax", "numpy", "pyarrow", "tensorflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
