"""PEFT's LoRA adapters, merged into their base model as each weight is read."""

import dataclasses
import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.huggingface.files import (
    Fetch,
    SafetensorsFile,
    Tensors,
    read_json,
    require,
)
from unifiedqa_v2.model.formats.huggingface.tokenizer import has_vocabulary, read_vocabulary
from unifiedqa_v2.model.formats.huggingface.weights import their_name
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.formats.torch_pickle import TorchFile
from unifiedqa_v2.model.weights import weight_specs

ADAPTER_CONFIG = "adapter_config.json"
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
    if path := fetch("adapter_model.bin") if not fetch("adapter_model.safetensors") else None:
        tensors = Tensors([TorchFile(path)])
    else:
        tensors = Tensors([SafetensorsFile(require(source, fetch, "adapter_model.safetensors"))])
    base = open_base(str(settings.get("base_model_name_or_path")))

    pairs, unknown = {}, {*tensors.shapes}
    for name, spec in weight_specs(base.config).items():
        module = their_name(name).removesuffix(".weight")
        down, up = (f"{_PREFIX}{module}.lora_{part}.weight" for part in "AB")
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
        pairs[name] = down, up, _scale(settings, module, rank)
    if unknown:
        raise UserError(
            f"{source} has {min(unknown)}, which is no LoRA of a layer; merge it in PEFT"
        )

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        if name not in pairs:
            return base.weight(name, index)
        down, up, scale = pairs[name]
        rows, columns = (*index, slice(None), slice(None))[:2]
        down_ir, up_ro = (tensors.read(part).astype(np.float32).T for part in (down, up))
        return base.weight(name, index) + scale * down_ir[rows] @ up_ro[:, columns]

    own = read_vocabulary(source, {}, fetch, fetch) if has_vocabulary(fetch) else base.vocabulary
    return dataclasses.replace(
        base, source=source, read=read, vocabulary=own, checksums=None, step=None
    )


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
