"""The class inside someone else's program, which it must leave as it was."""

import concurrent.futures
import dataclasses
import json
import pathlib
import subprocess
import sys

import pytest

from tests import support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.huggingface.writing import write_huggingface
from unifiedqa_v2.model.formats.t5x import write_t5x
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.qa import templates

HOST = """
import csv, json, logging, os, signal, sys, warnings
import gin, jax
jax.set_mesh(jax.make_mesh((2,), ("theirs",)))
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_enable_x64", True)
gin.parse_config("THEIRS = 1")

def settings():
    root = logging.getLogger()
    return [
        dict(os.environ), root.level, [*root.handlers], gin.config_str(), dict(jax.config.values),
        jax.sharding.get_mesh(), csv.field_size_limit(), signal.getsignal(signal.SIGINT),
    ]

before = settings()
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.datasets.user_files import read_examples
model, file = sys.argv[1:]
answers = UnifiedQA.load(model).answer_batch(read_examples(file), best=2)
changed = [(old, new) for old, new in zip(before, settings()) if old != new]
assert not changed and "tensorflow" not in sys.modules, changed
print(json.dumps([answer.answer for answer in answers]))
"""


@pytest.mark.parametrize("in_bucket", [False, True])
def test_the_hosts_settings_are_obeyed_and_kept(in_bucket, toy_run, storage, tmp_path, monkeypatch):
    file = tmp_path / "q.csv"
    file.write_text("question,A,B,context\nfirst word?,cat,one,cat one\nfirst word?,,,Blue milk\n")
    for path in filter(pathlib.Path.is_file, toy_run.rglob("*")):
        storage.write(f"run/{path.relative_to(toy_run)}", path.read_bytes())
    monkeypatch.delenv("EPATH_USE_TF")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    # Were TensorFlow's client to be used, it could not be sent to the mock.
    guard = "import sys; sys.modules['tensorflow.io'] = sys.modules['tensorflow.python'] = None"
    command = [
        sys.executable,
        "-c",
        guard + HOST,
        "gs://bucket/run" if in_bucket else toy_run,
        file,
    ]
    assert json.loads(subprocess.check_output(command)) == ["cat", "Blue"]


def test_set_up_turns_the_compilation_cache_on(toy_run, tmp_path, monkeypatch):
    monkeypatch.setenv("UQA_CACHE_DIR", str(tmp_path))
    program = "import jax, unifiedqa_v2; unifiedqa_v2.set_up(); jax.jit(lambda x: x + 1)(1)"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert any((tmp_path / "compiled").iterdir())


def test_threads_get_the_answers_that_one_does(toy_run):
    model = UnifiedQA.load(toy_run)
    batches = [list(support.questions(1 + seed % 3 * 20, seed)) for seed in range(16)]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        together = list(threads.map(model.answer_batch, batches))
    assert together == [*map(model.answer_batch, batches)]


@pytest.mark.parametrize("write", [write_huggingface, write_t5x])
def test_a_model_keeps_its_template_through_an_export(write, toy_run, tmp_path, monkeypatch):
    stored = open_model(toy_run)
    assert stored.template == "unifiedqa"
    write(dataclasses.replace(stored, template="fixed"), tmp_path)
    with pytest.raises(UserError, match="no template 'fixed'"):
        UnifiedQA.load(tmp_path)
    text = "first word? \\n blue milk"
    fixed = templates.Template()
    fixed.input_text = lambda _: text
    monkeypatch.setitem(templates._TEMPLATES, "fixed", fixed)
    assert UnifiedQA.load(tmp_path).answer("first word?", context="red town").generated == "blue"
