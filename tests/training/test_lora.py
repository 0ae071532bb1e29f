"""LoRA runs, beside PEFT itself."""

import json
import shutil

import jax
import numpy as np
import pytest

from tests import support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Execution
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.lora import Lora, adapter_names
from unifiedqa_v2.model.packing import pack_inputs, pack_targets
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.training.adapters import first_adapters

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

INPUTS, TARGET = [5, 9, 30, 7, 1], [11, 17, 4, 1]
RANK = 4


def mesh():
    return make_mesh(MeshShape(), jax.devices()[:1])


def our_logits(config, weights, chunk_length=8):
    batch = pack_inputs([[INPUTS]], 1, 8), pack_targets([[(1, TARGET)]], 1, chunk_length)
    inputs, targets = jax.tree.map(lambda array: array[None], batch)
    return T5(config, weights, Execution())(inputs, targets)[0, 0, : len(TARGET)]


def their_logits(model):
    return model.eval()(input_ids=torch.tensor([INPUTS]), labels=torch.tensor([TARGET])).logits[0]


def load(folder):
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    torch.manual_seed(0)
    sizes = {"d_model": 24, "d_kv": 16, "d_ff": 40, "num_heads": 2, "num_layers": 1}
    config = transformers.T5Config(
        **sizes, vocab_size=128, feed_forward_proj="gated-gelu", decoder_start_token_id=0
    )
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder / "base")
    (folder / "base/spiece.model").write_bytes(support.toy_vocabulary())
    support.write_questions(folder / "q.jsonl", 100)
    return folder


def train(home, run, *more, model="base", expect=0):
    return support.uqa_in_process(
        *("train", home / "q.jsonl", "--model", home / model, "--out", run, "--steps", 8),
        *("--lora-rank", RANK, "--learning-rate", 0.02, "--eval-every", 4, "--log-every", 1),
        *("--gin.SCAN_LAYERS=True", "--gin.TASK_FEATURE_LENGTHS={'inputs': 64, 'targets': 4}"),
        *("--gin.KEPT_STEPS=4", *more),
        expect=expect,
    )


@pytest.fixture(scope="module")
def run(home):
    train(home, home / "run")
    return home / "run"


def test_a_run_learns_stores_only_adapters_and_resumes_exactly(home, run, tmp_path):
    first, *_, last = support.read_lines(run / "evaluations.jsonl")
    assert last["losses"]["q.jsonl"] < first["losses"]["q.jsonl"] - 0.3
    progress = json.loads((run / "checkpoints/8/progress/metadata").read_text())
    assert {name.rpartition("/")[2] for name in progress["checksums"]["weights"]} == {
        "lora_a",
        "lora_b",
    }
    resumed = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("8"))
    assert "lora rank was 4" in train(home, resumed, "--lora-rank", 2, expect=2).stderr
    assert "Resuming at step 4" in train(home, resumed).stderr
    assert json.loads((resumed / "checkpoints/8/progress/metadata").read_text()) == progress


def test_exports_give_our_logits_in_peft_and_in_transformers(home, run, tmp_path):
    ours = open_model(last := run / "checkpoints/8")
    logits = jax.jit(our_logits, static_argnums=0)(ours.config, ours.load(mesh()))
    for format in ("peft", "hf"):
        support.uqa_in_process(
            "export", "--model", last, "--format", format, "--out", tmp_path / format
        )
        exported = open_model(tmp_path / format)
        assert exported.identifying_checksums() == ours.identifying_checksums()
        assert exported.template == ours.template
        assert exported.vocabulary.fingerprint == ours.vocabulary.fingerprint
    assert_close(
        logits, their_logits(peft.PeftModel.from_pretrained(load(home / "base"), tmp_path / "peft"))
    )
    assert_close(logits, their_logits(load(tmp_path / "hf")))
    assert np.abs(logits - their_logits(load(home / "base")).detach().numpy()).max() > 0.1


# From the head size on, the decoder projects its memory and not its queries.
@pytest.mark.parametrize("chunk_length", [8, 16])
def test_pefts_adapter_is_trained_further_with_its_logits_and_gradients(
    home, tmp_path, chunk_length
):
    settings = peft.LoraConfig(
        r=2, lora_alpha=3, target_modules="all-linear", init_lora_weights=False
    )
    (theirs := peft.get_peft_model(load(home / "base"), settings)).save_pretrained(tmp_path)
    (expected := their_logits(theirs))[:, 3].sum().backward()

    adapter, lora = open_model(tmp_path).adapter, Lora(rank=RANK, alpha=6)
    config, frozen = adapter.base.config, adapter.base.load(mesh())

    def logits(adapters):
        found = our_logits(config, lora.apply(frozen, adapters), chunk_length)
        return found[:, 3].sum(), found

    adapters = first_adapters(lora, config, mesh(), 0, adapter)
    gradients, found = jax.jit(jax.grad(logits, has_aux=True))(adapters)
    assert_close(found, expected)
    attention = theirs.base_model.model.decoder.block[0].layer[1].EncDecAttention
    for part in ("query", "key", "value"):
        down, up = adapter_names(f"decoder/layers_0/encoder_decoder_attention/{part}/kernel")
        layer = getattr(attention, part[0])
        assert_close(gradients[down][:, :2], layer.lora_A["default"].weight.grad.T)
        assert_close(gradients[up][:2], layer.lora_B["default"].weight.grad.T)


def test_adapters_are_never_put_on_another_base(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    manifest = json.loads((copy / "run.json").read_text())
    base = load(manifest["base"]["name"])
    manifest["base"]["name"] = str(moved := tmp_path / "moved")
    (copy / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"holds adapters for .*moved: no model at"):
        open_model(copy)
    base.save_pretrained(moved)
    shutil.copy(run / "spiece.model", moved)
    assert open_model(copy).adapter.base.source == str(moved)
    base.encoder.final_layer_norm.weight.data[5] += 0.01
    base.save_pretrained(moved)
    with pytest.raises(UserError, match="whose weights have changed"):
        open_model(copy)


def test_what_cannot_be_done_is_refused(home, run, tmp_path):
    result = train(home, tmp_path / "run", "--lora-rank", 2, model="run", expect=2)
    assert "has rank 4; ask for at least that" in result.stderr
    command = ["export", "--model", home / "base", "--format", "peft", "--out", tmp_path / "peft"]
    assert "has no adapter" in support.uqa_in_process(*command, expect=2).stderr


@pytest.mark.extra
def test_two_processes_train_and_evaluate_sharded_adapters_as_one_device_does(home, run, tmp_path):
    settings = ["--gin.FSDP_PARALLELISM=2", "--gin.MODEL_PARALLELISM=2"]
    support.run_processes(
        2, "train", "--gin_file", run / "config.gin", "--out", tmp_path, *settings, devices=2
    )
    for name, field in [("metrics.jsonl", "loss/q.jsonl"), ("evaluations.jsonl", "losses")]:
        ours, theirs = (support.read_lines(folder / name) for folder in (tmp_path, run))
        assert [x[field] for x in ours] == [pytest.approx(x[field], abs=1e-4) for x in theirs]
    assert (tmp_path / "best").read_text() == (run / "best").read_text()
