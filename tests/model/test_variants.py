"""Toy models of each kind, as transformers and PEFT save them: the same logits, or a refusal."""

import json

import numpy as np
import pytest
import safetensors.numpy

from tests import support
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.inference.engine import Engine
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.formats.huggingface.writing import write_huggingface
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.loading import open_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
safetensors_torch = pytest.importorskip("safetensors.torch")

SIZES = {"d_model": 24, "d_kv": 16, "d_ff": 40, "num_heads": 2, "num_layers": 1, "vocab_size": 176}
INPUTS, TARGET = [5, 9, 30, 7, 1], [11, 170, 4, 1]
GATED = {"feed_forward_proj": "gated-gelu"}


def toy(kind="T5", own_head=False, task="ForConditionalGeneration", **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(
        **SIZES | {"decoder_start_token_id": 0} | settings
    )
    model = getattr(transformers, kind + task)(config)
    if own_head:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    return model


def saved(model, folder):
    model.save_pretrained(folder)
    (folder / "spiece.model").write_bytes(support.toy_vocabulary())
    return folder


def assert_same_logits(folder, theirs=None):
    """By the likelihood of a target, which all the logits of each position bear on."""
    theirs = theirs or transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    loss = theirs.eval()(input_ids=torch.tensor([INPUTS]), labels=torch.tensor([TARGET])).loss
    engine = Engine.load(open_model(folder), Lengths(8, 8), Overrides(dtype="float32"), False)
    [output] = engine.run([Tokens(INPUTS)], beams=0, candidates=lambda *_: [[TARGET]])
    np.testing.assert_allclose(output.log_likelihoods[0], -loss.item() * len(TARGET), rtol=1e-5)


class Tokens:
    def __init__(self, tokens):
        self.tokens = tokens


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"own_head": True},
        {"tie_word_embeddings": False},
        {"own_head": True, "tie_word_embeddings": False, **GATED},
        {"kind": "MT5"},
        {"kind": "MT5", "own_head": True},
    ],
    ids=str,
)
def test_the_logits_are_those_of_transformers(settings, tmp_path):
    assert_same_logits(saved(toy(**settings), tmp_path))


def test_a_tied_embedding_under_another_name(tmp_path):
    saved(model := toy(), tmp_path)
    safetensors_torch.save_model(model, tmp_path / "model.safetensors")
    assert "shared.weight" not in safetensors.numpy.load_file(tmp_path / "model.safetensors")
    assert_same_logits(tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "UMT5"}, "is a umt5 model"),
        ({"kind": "LongT5"}, "is a longt5 model"),
        ({"task": "EncoderModel"}, "has 0 decoder layers"),
        ({"task": "ForQuestionAnswering"}, "has qa_outputs"),
        ({"feed_forward_proj": "gated-silu"}, "feed_forward_proj is gated-silu"),
        ({"dense_act_fn": "gelu", **GATED}, "dense_act_fn in config.json is 'gelu'"),
        ({"decoder_start_token_id": 5}, "decoder_start_token_id in config.json is 5"),
        ({"position_encoding": "rotary"}, "'position_encoding' in config.json is not part"),
        ({"tokenizer_class": "ByT5Tokenizer"}, "is a ByT5"),
    ],
)
def test_others_are_refused_by_name(settings, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        open_model(saved(toy(**settings), tmp_path))


def test_byt5_is_known_by_its_tokenizer(tmp_path):
    toy().save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="is a ByT5"):
        open_model(tmp_path)


def test_two_embeddings_are_refused(tmp_path):
    tensors = safetensors.numpy.load_file(saved(toy(), tmp_path) / "model.safetensors")
    tensors["decoder.embed_tokens.weight"] = 2 * tensors["shared.weight"]
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"decoder\.embed_tokens\.weight differs"):
        open_model(tmp_path)


def test_a_trainers_folder_gives_its_newest_whole_checkpoint(tmp_path):
    for step in (900, 1000, 1100):
        toy().save_pretrained(tmp_path / f"checkpoint-{step}")
        if step < 1100:
            (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text("{}")
    (tmp_path / "spiece.model").write_bytes(support.toy_vocabulary())
    assert open_model(tmp_path).source.endswith("checkpoint-1000")


TEXTS = ["red < two", "{cat}dog <<", "one<hl> river hill", "blue  cat", "", "red town<"]


@pytest.mark.parametrize("with_pieces", [True, False])
def test_added_tokens_are_read_and_exported(with_pieces, tmp_path):
    folder = saved(toy(), tmp_path / "in")
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<", "{", "}", "<<", "river hill"])
    tokenizer.add_tokens(["<hl>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    if not with_pieces:
        (folder / "spiece.model").unlink()
    expected = tokenizer(TEXTS).input_ids
    assert len(tokenizer) - 1 in expected[2]

    (out := tmp_path / "out").mkdir()
    write_huggingface(open_model(folder), out)
    assert transformers.AutoTokenizer.from_pretrained(out)(TEXTS).input_ids == expected
    for vocabulary in (open_model(folder).vocabulary, open_model(out).vocabulary):
        assert vocabulary.encode(TEXTS) == expected
        texts = tokenizer.batch_decode(expected, skip_special_tokens=True)
        assert [*map(vocabulary.decode, expected)] == texts


@pytest.mark.parametrize(
    "settings",
    [{}, {"use_rslora": True, "rank_pattern": {"v": 2}, "alpha_pattern": {"wo": 3}}],
    ids=str,
)
def test_a_lora_adapter_gives_the_logits_of_peft(settings, tmp_path):
    base = transformers.AutoModelForSeq2SeqLM.from_pretrained(saved(toy(), tmp_path / "base"))
    targets = ["q", "v", "wo"]
    config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False, **settings)
    (adapted := peft.get_peft_model(base, config)).save_pretrained(tmp_path / "lora")
    assert_same_logits(tmp_path / "lora", adapted)
    model, name = open_model(tmp_path / "lora"), "encoder/layers_0/mlp/wo/kernel"
    part = slice(3, 9), slice(5, 7)
    np.testing.assert_allclose(model.read(name, part), model.read(name, ())[part], rtol=1e-5)

    path = tmp_path / "lora/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"use_dora": True}))
    with pytest.raises(UserError, match="we do not compute use_dora"):
        open_model(tmp_path / "lora")
