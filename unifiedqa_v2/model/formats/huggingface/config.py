"""config.json, in and out. A field is computed, known not to bear on the logits, or refused."""

from collections.abc import Mapping
from typing import Any

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.vocabulary import EOS_ID, PAD_ID

CONFIG_FILE = "config.json"
# transformers keeps a key that it does not know, so the template outlasts fine-tuning there.
TEMPLATE_KEY = "uqa_template"
_CONFIG_KEYS = {
    "emb_dim": "d_model",
    "num_heads": "num_heads",
    "head_dim": "d_kv",
    "mlp_dim": "d_ff",
    "num_encoder_layers": "num_layers",
    "num_decoder_layers": "num_decoder_layers",
    "vocab_size": "vocab_size",
    "relative_buckets": "relative_attention_num_buckets",
    "relative_max_distance": "relative_attention_max_distance",
    "norm_epsilon": "layer_norm_epsilon",
}
_ACTIVATIONS = {"relu": ("relu",), "gated-gelu": ("gelu", "linear")}
TOKEN_IDS = {"decoder_start_token_id": PAD_ID, "pad_token_id": PAD_ID, "eos_token_id": EOS_ID}
_READ = {
    *_CONFIG_KEYS.values(),
    *("model_type", "feed_forward_proj", "tie_word_embeddings", "scale_decoder_outputs"),
    *("tokenizer_class", TEMPLATE_KEY),
}
_OF_TRAINING = """dropout_rate classifier_dropout initializer_factor gradient_checkpointing
    finetuning_task problem_type id2label label2id num_labels tf_legacy_loss"""
_OF_RUNNING = """architectures transformers_version torch_dtype dtype use_bfloat16 use_cache
    output_past output_attentions output_hidden_states return_dict torchscript n_positions
    chunk_size_feed_forward attn_implementation is_encoder_decoder task_specific_params prefix
    bos_token_id sep_token_id unk_token_id name_or_path"""
# Our own flags choose how to generate.
_OF_GENERATING = """max_length min_length max_new_tokens do_sample early_stopping num_beams
    num_beam_groups diversity_penalty temperature top_k top_p typical_p repetition_penalty
    length_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size num_return_sequences
    output_scores return_dict_in_generate forced_eos_token_id remove_invalid_values"""
_HARMLESS = {*f"{_OF_TRAINING} {_OF_RUNNING} {_OF_GENERATING}".split()}


def template_in(settings: dict[str, Any]) -> str | None:
    """UnifiedQA's checkpoints are T5 1.0, and a T5 1.1 that can answer is nearly always Flan.

    Only our own exports lack transformers' version. Those that name no template have UnifiedQA's.
    """
    if named := settings.get(TEMPLATE_KEY):
        return str(named)
    is_gated = settings.get("feed_forward_proj") == "gated-gelu"
    return "flan" if is_gated and "transformers_version" in settings else None


def config_from_json(source: str, settings: dict[str, Any]) -> T5Config:
    """`logits_via_embedding` says here only that outputs are scaled. The tensors say the rest."""
    if settings.get("model_type", "t5") not in ("t5", "mt5"):
        raise UserError(f"{source} is a {settings['model_type']} model, not a T5")
    is_mt5 = settings.get("model_type") == "mt5"
    feed_forward = settings.get("feed_forward_proj", "gated-gelu" if is_mt5 else "relu")
    if str(feed_forward) not in _ACTIVATIONS:
        raise UserError(f"{source}: feed_forward_proj is {feed_forward}, not relu or gated-gelu")
    _check_other_fields(source, settings, is_gated=feed_forward != "relu")
    given: dict[str, Any] = {}
    for ours, key in _CONFIG_KEYS.items():
        if (value := settings.get(key)) is not None:
            if type(value) is not (float if ours == "norm_epsilon" else int) or not value > 0:
                raise UserError(f"{source}: {key} in {CONFIG_FILE} cannot be {value!r}")
            given[ours] = value
    if "num_encoder_layers" in given:
        given.setdefault("num_decoder_layers", given["num_encoder_layers"])
    # transformers 5 saves tie_word_embeddings as true for every T5, and the truth beside it.
    tied = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    if not isinstance(tied, bool):
        raise UserError(f"{source}: tie_word_embeddings in {CONFIG_FILE} cannot be {tied!r}")
    try:
        return T5Config(
            **given,
            mlp_activations=_ACTIVATIONS[feed_forward],
            logits_via_embedding=tied and not is_mt5,
        )
    except TypeError as error:
        raise UserError(f"{source}: {CONFIG_FILE} does not describe a T5: {error}") from None


def _check_other_fields(source: str, settings: Mapping[str, Any], is_gated: bool) -> None:
    fixed = {
        **TOKEN_IDS,
        "is_gated_act": is_gated,
        "dense_act_fn": "gelu_new" if is_gated else "relu",
    }
    for key, value in settings.items():
        if key in fixed and value not in (None, fixed[key], [fixed[key]]):
            raise UserError(
                f"{source}: {key} in {CONFIG_FILE} is {value!r:.40}, not {fixed[key]!r}"
            )
        # transformers once wrote out every feature that is off.
        is_off = value is None or value is False or value in ({}, [])
        if not (is_off or key in fixed or key in _READ or key in _HARMLESS or key.startswith("_")):
            raise UserError(
                f"{source}: {key!r:.60} in {CONFIG_FILE} is not part of the T5 that we compute;"
                " if it does not bear on the logits, remove it"
            )


def config_to_json(config: T5Config) -> dict[str, Any]:
    feed_forward = {ours: theirs for theirs, ours in _ACTIVATIONS.items()}
    return {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        **{theirs: getattr(config, ours) for ours, theirs in _CONFIG_KEYS.items()},
        "feed_forward_proj": feed_forward[config.mlp_activations],
        "tie_word_embeddings": config.logits_via_embedding,
        **TOKEN_IDS,
    }
