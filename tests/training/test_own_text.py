"""What a run on a user's file teaches comes back as it was written."""

import dataclasses
import json

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from tests import support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.new_pieces import extended, with_vocabulary
from unifiedqa_v2.model.weights import weight_specs
from unifiedqa_v2.training.initial_model import find_model, fitted_to_data

FAQ = {
    "Can I unplug it?": "Don't; it's < 20% in Tromsø.",
    "What goes here?": "{Name}\n3 m²",
}


@hypothesis.settings(max_examples=25)
@hypothesis.given(st.lists(st.text("aZ<{ø²…漢\\'😀", min_size=1, max_size=5), min_size=1))
def test_any_answer_survives_an_extended_vocabulary_that_keeps_its_old_ids(words):
    old, text = hub.standard_vocabulary(), " ".join(words)
    new = extended(old, "", text)
    assert new.decode(*new.encode([text])) == text
    assert new.encode(["Plain English."]) == old.encode(["Plain English."])


def test_an_embedding_grows_for_another_script_and_keeps_its_rows():
    old = support.random_model(support.gated(support.TOY_CONFIG))
    new = with_vocabulary(old, extended(old.vocabulary, map(chr, range(0x4E00, 0x4EFF)), ""))
    known = len(old.vocabulary.processor)
    assert new.config.vocab_size == 384
    assert all(new.weight(name).shape == x.shape for name, x in weight_specs(new.config).items())
    for name, turn in [
        ("token_embedder/embedding", np.asarray),
        ("decoder/logits_dense/kernel", np.transpose),
    ]:
        before, after = (turn(model.weight(name)) for model in (old, new))
        assert (after[:known] == before[:known]).all() and len(np.unique(after, axis=0)) == 384


@pytest.mark.parametrize(
    ("model", "file", "bindings", "template"),
    [
        ("google-t5/t5-small", "a.csv", [], "unifiedqa-cased"),
        ("google/flan-t5-small", "a.csv", [], "flan"),
        ("google/flan-t5-small", "a.tsv", [], "unifiedqa"),
        ("google-t5/t5-small", "a.csv", ["TEMPLATE=unifiedqa"], "unifiedqa"),
    ],
)
def test_the_template_of_a_new_run(model, file, bindings, template, tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\nWhere?,Tromsø\n")
    (tmp_path / "a.tsv").write_text("Where? \\n In Tromsø.\tTromsø\n")
    macros = {"INITIAL_CHECKPOINT_PATH": model, "MIXTURE_OR_TASK_NAME": str(tmp_path / file)}
    config = support.training_config(bindings=bindings, **macros)
    initial = fitted_to_data(find_model(config), config)
    assert initial.template.name == template
    assert len(initial.vocabulary.processor) == 32000 + (template != "unifiedqa")


def test_the_papers_recipe_keeps_its_layout_for_flan():
    config = support.training_config("models/flan_small.gin", "recipes/unifiedqa_v2.gin")
    assert find_model(config).template.name == "unifiedqa"
    assert find_model(dataclasses.replace(config, template=None)).template.name == "flan"


@pytest.mark.usefixtures("fully_optimised")
def test_answers_come_back_as_written_from_the_run_and_from_its_export(tmp_path):
    transformers = pytest.importorskip("transformers")
    file, run, export = (tmp_path / name for name in ("faq.jsonl", "run", "export"))
    rows = [{"question": question, "answer": answer} for question, answer in FAQ.items()]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = ["NUM_ENCODER_LAYERS=1", "NUM_DECODER_LAYERS=1", "DROPOUT_RATE=0"]
    settings += ["LEARNING_RATE=0.03", "TASK_FEATURE_LENGTHS={'inputs': 16, 'targets': 24}"]
    train = ["train", file, "--gin_file=models/tiny.gin", "--out", run]
    support.uqa_in_process(*train, "--steps=120", *(f"--gin.{setting}" for setting in settings))
    support.uqa_in_process("export", "--model", run, "--out", export)

    assert [x.answer for x in UnifiedQA.load(export).answer_batch(rows)] == [*FAQ.values()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    inputs = tokenizer([*FAQ], return_tensors="pt", padding=True)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(export)
    tokens = model.generate(**inputs, max_new_tokens=24)
    assert tokenizer.batch_decode(tokens, skip_special_tokens=True) == [*FAQ.values()]
