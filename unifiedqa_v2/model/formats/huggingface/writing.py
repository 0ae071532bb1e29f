"""Writes a model as transformers reads it."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.formats.huggingface.config import (
    CONFIG_FILE,
    TEMPLATE_KEY,
    TOKEN_IDS,
    config_to_json,
)
from unifiedqa_v2.model.formats.huggingface.tokenizer import TOKENIZER_CONFIG, tokenizer_config
from unifiedqa_v2.model.formats.huggingface.weights import their_name
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE
from unifiedqa_v2.model.weights import EMBEDDING, weight_specs

_SHARD_BYTES = 2 * 10**9


def write_huggingface(model: StoredModel, folder: Path) -> None:
    """Writes one shard at a time, so that memory does not grow with the model."""
    shards = list(_shards(model.config))
    weight_map: dict[str, str] = {}
    for number, names in enumerate(shards, 1):
        suffix = f"-{number:05}-of-{len(shards):05}" if len(shards) > 1 else ""
        tensors = {}
        for name in names:
            weight = model.weight(name)
            weight = weight if name == EMBEDDING else weight.T
            tensors[their_name(name)] = np.ascontiguousarray(weight, np.float32)
        filename = f"model{suffix}.safetensors"
        safetensors.numpy.save_file(tensors, folder / filename, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, filename)

    documents: dict[str, Any] = {
        CONFIG_FILE: config_to_json(model.config) | {TEMPLATE_KEY: model.template},
        TOKENIZER_CONFIG: tokenizer_config(model),
        # transformers would otherwise stop at 20 tokens.
        "generation_config.json": {**TOKEN_IDS, "max_new_tokens": model.lengths.targets},
    }
    if len(shards) > 1:
        documents["model.safetensors.index.json"] = {"metadata": {}, "weight_map": weight_map}
    for filename, document in documents.items():
        (folder / filename).write_text(json.dumps(document, indent=2))
    (folder / VOCABULARY_FILE).write_bytes(model.vocabulary.serialized)
    for filename in {*weight_map.values()}:
        # safetensors leaves its files to their owner alone.
        shutil.copymode(folder / CONFIG_FILE, folder / filename)


def _shards(config: T5Config) -> Iterator[list[str]]:
    names: list[str] = []
    filled = 0
    for name, spec in weight_specs(config).items():
        size = 4 * math.prod(spec.shape)
        if names and filled + size > _SHARD_BYTES:
            yield names
            names, filled = [], 0
        names.append(name)
        filled += size
    yield names
