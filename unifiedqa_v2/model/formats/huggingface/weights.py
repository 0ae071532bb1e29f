"""Which of transformers' tensors each of our weights is."""

import dataclasses
import re

import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.formats.huggingface.files import Tensors
from unifiedqa_v2.model.weights import EMBEDDING, OUTPUT, SliceReader, weight_specs

_HEAD = "lm_head.weight"
# transformers ties these, so a file may hold any of them.
_TIED = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", _HEAD)
# Early conversions of T5 hold it, and transformers has never used it.
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
# Training moves these rows, of the commonest pieces and of any added ones, if it moves any.
_COMPARED_ROWS = 512
# Applied in order, these turn our name for a weight into transformers'.
_RENAMES = [
    (EMBEDDING, "shared"),
    ("decoder/logits_dense", "lm_head"),
    ("relpos_bias/rel_embedding", "block/0/layer/0/SelfAttention/relative_attention_bias"),
    (r"(en|de)coder_norm", "final_layer_norm"),
    (r"(encoder/layers_\d+)/(pre_)?mlp", r"\1/layer/1/\2DenseReluDense"),
    (r"(decoder/layers_\d+)/(pre_)?mlp", r"\1/layer/2/\2DenseReluDense"),
    (r"/(pre_)?(self_)?attention(?=/|_layer)", r"/layer/0/\1SelfAttention"),
    (r"/(pre_)?(cross|encoder_decoder)_attention", r"/layer/1/\1EncDecAttention"),
    (r"pre_\w+_layer_norm", "layer_norm"),
    (r"layers_(\d+)", r"block/\1"),
    (r"/(?=query|key|value|out)(\w)\w+/", r"/\1/"),
    (r"/(kernel|scale)$", ""),
]


def their_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name.replace("/", ".") + ".weight"


def weights_in(source: str, tensors: Tensors, config: T5Config) -> tuple[T5Config, SliceReader]:
    """`config` says whether outputs are scaled, and the tensors whether the embedding gives them.

    Our T5 does both or neither, so any other model gets an output layer that comes to the same.
    """
    for stack in ("encoder", "decoder"):
        held = len({x.split(".")[2] for x in tensors.shapes if x.startswith(f"{stack}.block.")})
        if held != (layers := getattr(config, f"num_{stack}_layers")):
            raise UserError(f"{source} has {held} {stack} layers, but its config says {layers}")

    embedding, *copies = [name for name in _TIED if name in tensors.shapes] or _TIED[:1]
    differing = [name for name in copies if not _are_equal(tensors, embedding, name)]
    if others := [name for name in differing if name != _HEAD]:
        raise UserError(
            f"{source}: {others[0]} differs from {embedding}, and we read one embedding"
        )
    scale = config.emb_dim**-0.5 if config.logits_via_embedding else 1
    if differing:
        config = dataclasses.replace(config, logits_via_embedding=False)

    specs = weight_specs(config)
    names = {name: their_name(name) for name in specs} | {EMBEDDING: embedding}
    if OUTPUT in names and not differing:
        names[OUTPUT] = embedding
    for name, theirs in names.items():
        expected = specs[name].shape if name == EMBEDDING else specs[name].shape[::-1]
        if (found := tensors.shapes.get(theirs, "missing")) != expected:
            raise UserError(f"{source}: {theirs} is {found}, but its config needs {expected}")
    if unknown := tensors.shapes.keys() - {*names.values(), *copies, _UNUSED}:
        raise UserError(f"{source} has {min(unknown)}, which is no part of the T5 that we compute")

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        if name == EMBEDDING:
            return tensors.read(embedding, index)
        part = tensors.read(names[name], index[::-1]).T
        return part.astype(np.float32) * scale if name == OUTPUT and scale != 1 else part

    return config, read


def _are_equal(tensors: Tensors, first: str, second: str) -> bool:
    if (shape := tensors.shapes[first]) != tensors.shapes[second] or len(shape) != 2:
        return False
    count = min(_COMPARED_ROWS, shape[0])
    parts = [(slice(start, start + count), slice(None)) for start in (0, shape[0] - count)]
    return all(np.array_equal(tensors.read(first, x), tensors.read(second, x)) for x in parts)
