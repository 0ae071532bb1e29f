"""Reads and writes LoRA adapters as PEFT stores them."""

import dataclasses
import json
import logging
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.huggingface.config import TEMPLATE_KEY
from unifiedqa_v2.model.formats.huggingface.files import (
    Fetch,
    SafetensorsFile,
    Tensors,
    read_json,
    require,
)
from unifiedqa_v2.model.formats.huggingface.tokenizer import (
    TOKENIZER_CONFIG,
    has_vocabulary,
    read_vocabulary,
    tokenizer_config,
)
from unifiedqa_v2.model.formats.huggingface.weights import their_name
from unifiedqa_v2.model.formats.stored import Adapter, StoredModel
from unifiedqa_v2.model.formats.torch_pickle import TorchFile
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE
from unifiedqa_v2.model.weights import weight_specs

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
_READ = ("peft_type", "r", "lora_alpha", "use_rslora", "alpha_pattern", "base_model_name_or_path")
# These say which tensors there are, or how they were trained, and the tensors show the result.
_HARMLESS = (
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "rank_pattern"),
    *("task_type", "inference_mode", "lora_dropout", "auto_mapping", "peft_version"),
    *("megatron_core", "qalora_group_size", "revision"),
)
# Other ways to start an adapter also change the base's own weights.
_NEUTRAL: dict[str, tuple] = {
    "bias": ("none",),
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}
_DEFAULT_ALPHA = 8


def open_adapter(source: str, fetch: Fetch, open_base: Callable[[str], StoredModel]) -> StoredModel:
    settings = read_json(require(source, fetch, ADAPTER_CONFIG), dict)
    _check_settings(source, settings)
    if path := fetch("adapter_model.bin") if not fetch(_WEIGHTS) else None:
        tensors = Tensors([TorchFile(path)])
    else:
        tensors = Tensors([SafetensorsFile(require(source, fetch, _WEIGHTS))])
    base = open_base(str(settings.get("base_model_name_or_path")))

    scales, ranks, unknown = {}, [], {*tensors.shapes}
    for name, spec in weight_specs(base.config).items():
        down, up = _tensor_names(name)
        if not name.endswith("/kernel") or down not in unknown:
            continue
        unknown -= {down, up}
        if up not in tensors.shapes:
            logging.getLogger(__name__).warning(
                "%s lacks %s, which PEFT takes for zero", source, up
            )
            continue
        rank = tensors.shapes[down][0]
        if (tensors.shapes[down], tensors.shapes[up]) != (
            (rank, spec.shape[0]),
            (spec.shape[1], rank),
        ):
            raise UserError(f"{source}: {down} does not fit {base.source}")
        scales[name] = _scale(settings, _module(name), rank)
        ranks.append(rank)
    if unknown:
        raise UserError(
            f"{source} has {min(unknown)}, which is no LoRA of a layer; merge it in PEFT"
        )

    def read(kernel: str) -> tuple[np.ndarray, np.ndarray]:
        down, up = (tensors.read(name).astype(np.float32).T for name in _tensor_names(kernel))
        return down, up

    adapter = Adapter(base=base, rank=max(ranks, default=1), scales=scales, read=read)
    model = dataclasses.replace(adapter.merged(), source=source)
    if not has_vocabulary(fetch):
        return model
    described = read_json(path, dict) if (path := fetch(TOKENIZER_CONFIG)) else {}
    vocabulary = read_vocabulary(source, {}, fetch, fetch)
    template = described.get(TEMPLATE_KEY, base.template)
    return dataclasses.replace(model, vocabulary=vocabulary, template=template)


def write_adapter(model: StoredModel, folder: Path) -> None:
    if not ((adapter := model.adapter) and adapter.scales):
        raise UserError(f"{model.source} has no adapter; train one with --lora-rank")
    scale, tensors = max(adapter.scales.values()), {}
    for kernel in adapter.scales:
        down, up = adapter.at_scale(kernel, scale)
        missing = (0, adapter.rank - len(up)), (0, 0)
        down_name, up_name = _tensor_names(kernel)
        tensors[down_name] = np.ascontiguousarray(np.pad(down.T, missing))
        tensors[up_name] = np.ascontiguousarray(np.pad(up, missing).T)
    settings = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM",
        "base_model_name_or_path": adapter.base.lasting_name,
        "r": adapter.rank,
        "lora_alpha": scale * adapter.rank,
        "target_modules": [*map(_module, adapter.scales)],
    }
    (folder / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2))
    (folder / _WEIGHTS).write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    # PEFT warns of any field of its own file that it does not know.
    described = tokenizer_config(model) | {TEMPLATE_KEY: model.template}
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(described, indent=2))
    (folder / VOCABULARY_FILE).write_bytes(model.vocabulary.serialized)


def _module(kernel: str) -> str:
    return their_name(kernel).removesuffix(".weight")


def _tensor_names(kernel: str) -> list[str]:
    return [f"{_PREFIX}{_module(kernel)}.lora_{part}.weight" for part in "AB"]


def _check_settings(source: str, settings: Mapping[str, Any]) -> None:
    if (kind := settings.get("peft_type")) != "LORA":
        raise UserError(f"{source} is a {kind} adapter, and we read only LORA; merge it in PEFT")
    for key, value in settings.items():
        if value and key not in (*_READ, *_HARMLESS) and value not in _NEUTRAL.get(key, ()):
            raise UserError(f"{source}: we do not compute {key}={value!r:.40}; merge it in PEFT")


def _scale(settings: Mapping[str, Any], module: str, rank: int) -> float:
    patterns = (settings.get("alpha_pattern") or {}).items()
    own = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = next(own, settings.get("lora_alpha", _DEFAULT_ALPHA))
    return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
