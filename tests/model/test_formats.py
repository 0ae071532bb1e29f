"""Weights in and out of Hugging Face's files."""

import dataclasses
import json
import os
import pickle
import re
import shutil
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from tests import support
from unifiedqa_v2 import UnifiedQA
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.huggingface import writing
from unifiedqa_v2.model.loading import RELEASED, open_model
from unifiedqa_v2.model.weights import weight_specs
from unifiedqa_v2.qa.encoding import input_text

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def exported(toy_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "hf"
    support.uqa_in_process("export", "--model", toy_run, "--format", "hf", "--out", folder)
    return folder


@pytest.fixture
def copy(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "copy")


def assert_same_weights(actual, expected):
    assert actual.config == expected.config
    assert actual.vocabulary.fingerprint == expected.vocabulary.fingerprint
    for name, spec in weight_specs(expected.config).items():
        whole = expected.read(name, ())
        np.testing.assert_array_equal(actual.read(name, ()), whole)
        corner = tuple(slice(size // 2, size - 1) for size in spec.shape)
        np.testing.assert_array_equal(actual.read(name, corner), whole[corner])


def as_pickle(folder, **options):
    model = transformers.T5ForConditionalGeneration.from_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin", **options)
    (folder / "model.safetensors").unlink()
    return folder / "pytorch_model.bin"


def test_an_export_reads_back_whole_or_sharded(toy_run, exported, tmp_path, monkeypatch):
    run = open_model(toy_run)
    assert_same_weights(open_model(exported), run)
    monkeypatch.setattr(writing, "_SHARD_BYTES", 100_000)
    writing.write_huggingface(run, tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_same_weights(open_model(tmp_path), run)


def test_an_export_is_ready_to_publish(toy_run, exported):
    assert len({path.stat().st_mode for path in exported.iterdir()}) == 1
    assert transformers.GenerationConfig.from_pretrained(exported).max_new_tokens == 12
    card, last = (
        (exported / "README.md").read_text(),
        support.read_lines(toy_run / "evaluations.jsonl")[-1],
    )
    assert "`unifiedqa`" in card and "which is a metal? \\n (a) wood (b) iron\n-> iron" in card
    assert re.search(r"train.jsonl *\| *100.0%", card) and "700 steps" in card
    assert re.search(rf"train.jsonl *\| *{last['scores']['train.jsonl']:.1f} ", card)
    assert str(toy_run.parent) not in card


def test_transformers_and_ctranslate2_answer_as_we_do_from_an_export(toy_run, exported, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    ours = list(UnifiedQA.load(toy_run).generate(support.questions(12, seed=5)))
    assert len({result.text for result in ours}) > 5
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(exported)
    converted = ctranslate2.converters.TransformersConverter(str(exported)).convert(
        str(tmp_path / "ct2")
    )
    translator = ctranslate2.Translator(converted)
    for result in ours:
        text = input_text(result.example)
        inputs = tokenizer(text, truncation=True, return_tensors="pt").input_ids
        generated = model.generate(inputs, max_new_tokens=12)[0]
        assert tokenizer.decode(generated, skip_special_tokens=True) == result.text
        pieces = tokenizer.convert_ids_to_tokens(inputs[0])
        [translated] = translator.translate_batch([pieces], beam_size=1)
        assert tokenizer.convert_tokens_to_string(translated.hypotheses[0]) == result.text


@pytest.mark.parametrize("zipped", [True, False])
def test_t5_small_saved_as_the_released_models_are(zipped, tmp_path):
    original = open_model("google-t5/t5-small")
    transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small").save_pretrained(
        tmp_path
    )
    (tmp_path / "spiece.model").write_bytes(original.vocabulary.serialized)
    as_pickle(tmp_path, _use_new_zipfile_serialization=zipped)
    assert_same_weights(open_model(tmp_path), original)
    shutil.rmtree(tmp_path)


def test_flan_saved_by_todays_transformers_keeps_its_own_output_layer(tmp_path):
    name = "google/flan-t5-small"
    transformers.T5ForConditionalGeneration.from_pretrained(name).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    assert_same_weights(open_model(tmp_path), open_model(name))
    shutil.rmtree(tmp_path)


def test_bfloat16_files_load(copy, toy_run):
    model = transformers.T5ForConditionalGeneration.from_pretrained(copy)
    model.to(torch.bfloat16).save_pretrained(copy)
    question = next(support.questions(1))
    assert UnifiedQA.load(copy).answer_batch([question])[0].answer == question["answer"]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_cannot_run_code(zipped, copy, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (copy / "model.safetensors").unlink()
    if zipped:
        with zipfile.ZipFile(copy / "pytorch_model.bin", "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(Trap()))
    else:
        (copy / "pytorch_model.bin").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match="mkdir, which is not part of a tensor"):
        open_model(copy)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])
def test_a_file_that_is_cut_off_is_named(kind, copy):
    file = copy / "model.safetensors"
    if kind != "safetensors":
        file = as_pickle(copy, _use_new_zipfile_serialization=kind == "zip")
    file.write_bytes(file.read_bytes()[:-1000])
    with pytest.raises(UserError, match=file.name):
        open_model(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d_ff": 7}, "wi.weight is .* needs"),
        ({"model_type": "bart"}, "bart model, not a T5"),
        ({"num_layers": 10**12}, "has 1 encoder layers"),
        ({"tie_word_embeddings": "false"}, "cannot be 'false'"),
    ],
)
def test_a_config_that_does_not_fit_is_named(change, message, copy):
    config = copy / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=message):
        open_model(copy)


def test_quantised_weights_are_not_taken_for_plain_ones(copy):
    tensors = safetensors.numpy.load_file(copy / "model.safetensors")
    tensors["shared.weight"] = tensors["shared.weight"].astype(np.int8)
    safetensors.numpy.save_file(tensors, copy / "model.safetensors")
    with pytest.raises(UserError, match="quantised to I8"):
        open_model(copy)


def test_short_names_are_the_checkpoints_that_the_paper_reports():
    assert RELEASED["v2-11b"] == "allenai/unifiedqa-v2-t5-11b-1251000"
    assert RELEASED["v1-small"] == "allenai/unifiedqa-t5-small"


def test_a_run_from_a_later_release_is_refused(toy_run, tmp_path):
    run = shutil.copytree(toy_run, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(UserError, match="format version 2"):
        open_model(run)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda _: b"[1]", "run.json is damaged"),
        ("run.json", lambda text: text.replace(b"emb_dim", b"width"), "run.json is damaged"),
        ("spiece.model", lambda content: content[:1000], "spiece.model is damaged"),
        ("spiece.model", lambda _: b"", "not a vocabulary for T5"),
        ("spiece.model", lambda content: content.replace(b"<unk>", b"<unq>"), "trained with"),
    ],
)
def test_a_damaged_run_is_named(name, damage, message, toy_run, tmp_path):
    run = shutil.copytree(toy_run, tmp_path / "run")
    (run / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(UserError, match=message):
        open_model(run)


def test_a_vocabulary_larger_than_the_embedding_is_refused():
    with pytest.raises(UserError, match="room for 10 pieces"):
        support.random_model(dataclasses.replace(support.TOY_CONFIG, vocab_size=10))
