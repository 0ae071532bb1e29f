"""The type that a command computes in."""

import json

from tests import support


def test_what_began_in_float32_goes_on_in_it(toy_run, toy_gin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (support.write_questions(tmp_path / name, 9) for name in ("a.jsonl", "b.jsonl"))
    train = ["train", first, "--gin_file", toy_gin, "--out", "run", "--steps"]
    support.uqa_in_process(*train, 1)
    support.uqa_in_process("evaluate", first, "--model", toy_run, "--out", "begun")
    (tmp_path / "run/layout.json").unlink()  # As 0.2.0 left it.

    monkeypatch.setenv("UQA_CPU_DTYPE", "mixed")
    assert "1 CPU, float32" in support.uqa_in_process(*train, 2).stderr
    for out, dtype in [("begun", "float32"), ("new", "mixed")]:
        support.uqa_in_process("evaluate", first, second, "--model", toy_run, "--out", out)
        assert json.loads((tmp_path / out / "results.json").read_text())["setup"]["dtype"] == dtype

    again = ["evaluate", first, "--model", toy_run, "--out", "begun", "--quantize", "int8"]
    assert "holds results with dtype float32" in support.uqa_in_process(*again, expect=2).stderr
