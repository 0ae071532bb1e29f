"""t5x checkpoints, in and out, without t5x or TensorFlow. There are two layouts:

checkpoint_STEP/checkpoint       The public T5 checkpoints, and what we write: msgpack, with small
                                 arrays inline and the rest as zarr folders beside it.
checkpoint_STEP/state/_METADATA  What t5x writes today: Orbax, with zarr arrays in one database.
"""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import jax
import numpy as np
import tensorstore
from etils import epath
from flax import serialization, traverse_util

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.model.weights import weight_specs
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.files import absolute, exists, is_remote, names_in, read_bytes
from unifiedqa_v2.storage.run_folder import COMMIT_FILE

CHECKPOINT_NAME = re.compile(r"checkpoint_(\d+)")
_FORMAT_VERSION = 3
_LARGE_CHUNK = 2**26
_MSGPACK_FILE = "checkpoint"
_ORBAX_FILE = "state/_METADATA"
_TEMPLATE_FILE = "template.txt"
_OR_OTHER = ", or not a t5x checkpoint"
# t5x's network has no setting for these, so they must have T5's values.
_FIXED = ("relative_buckets", "relative_max_distance", "norm_epsilon")


def find_checkpoint(path: epath.Path) -> epath.Path | None:
    """`path` if it is a checkpoint, or else the newest whole one in it."""
    if _is_checkpoint(path):
        return path
    inside = [path / name for name in names_in(path) if CHECKPOINT_NAME.fullmatch(name)]
    inside.sort(key=lambda folder: _step(folder) or 0, reverse=True)
    return next(filter(_is_checkpoint, inside), None)


def find_vocabulary(path: epath.Path) -> epath.Path | None:
    """t5x stores no vocabulary. Our exports and gin files leave one beside the checkpoints."""
    return _beside(path, VOCABULARY_FILE)


def is_orbax(checkpoint: epath.PathLike) -> bool:
    return exists(epath.Path(checkpoint, _ORBAX_FILE))


def _beside(path: epath.Path, name: str) -> epath.Path | None:
    folders = [path] if _step(path) is None else [path, path.parent]
    return next(filter(exists, (folder / name for folder in folders)), None)


def _step(folder: epath.Path) -> int | None:
    return int(match[1]) if (match := CHECKPOINT_NAME.fullmatch(folder.name)) else None


def _is_checkpoint(folder: epath.Path) -> bool:
    if is_orbax(folder):
        # Orbax marks a finished checkpoint in a bucket, and on a disk renames it.
        is_draft = ".orbax-checkpoint-tmp" in folder.name
        return exists(folder / COMMIT_FILE) if is_remote(folder) else not is_draft
    return exists(folder / _MSGPACK_FILE)


def open_t5x(checkpoint: epath.Path) -> StoredModel:
    checkpoint = absolute(checkpoint)
    opener = _orbax_arrays if is_orbax(checkpoint) else _msgpack_arrays
    arrays = reading(checkpoint, lambda: opener(checkpoint), _OR_OTHER)
    config = _architecture(checkpoint, {name: array.shape for name, array in arrays.items()})

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        return reading(checkpoint, lambda: arrays[name][index].read().result(), _OR_OTHER)

    template = _beside(checkpoint, _TEMPLATE_FILE)
    return StoredModel(
        source=str(checkpoint),
        config=config,
        vocabulary=_vocabulary(checkpoint, config),
        template=read_bytes(template).decode().strip() if template else None,
        read=read,
        step=_step(checkpoint),
    )


def _msgpack_arrays(checkpoint: epath.Path) -> dict[str, tensorstore.TensorStore]:
    content = read_bytes(checkpoint / _MSGPACK_FILE)
    if content.startswith(b"model_checkpoint_path"):
        raise UserError(
            f"{checkpoint} is a TensorFlow checkpoint; convert it with t5x's convert_tf_checkpoint"
        )
    tree = serialization.msgpack_restore(content)
    if tree["version"] != _FORMAT_VERSION:
        raise UserError(
            f"{checkpoint} has t5x's format version {tree['version']!r}, not {_FORMAT_VERSION}"
        )
    leaves = traverse_util.flatten_dict(
        tree["optimizer"]["target"], is_leaf=lambda _, node: "kvstore" in node, sep="/"
    )
    inline, stores = {}, {}
    for name, leaf in leaves.items():
        if isinstance(leaf, dict):
            # The rest of the spec tells where the array was first written, not where it is now.
            folder = PurePosixPath(leaf["kvstore"].get("path") or leaf["path"]).name
            stores[name] = _key_value_store(checkpoint / folder)
        else:
            inline[name] = tensorstore.array(leaf)
    return inline | _open_all(stores, "zarr")


def _orbax_arrays(checkpoint: epath.Path) -> dict[str, tensorstore.TensorStore]:
    metadata = json.loads(read_bytes(checkpoint / _ORBAX_FILE))
    database = {"driver": "ocdbt", "base": _key_value_store(checkpoint / "state")}
    stores = {}
    for entry in metadata["tree_metadata"].values():
        keys = [part["key"] for part in entry["key_metadata"]]
        if keys[0] == "target":
            stores["/".join(keys[1:])] = database | {"path": ".".join(keys)}
    return _open_all(stores, "zarr3" if metadata.get("use_zarr3") else "zarr")


def _key_value_store(folder: epath.PathLike) -> Any:
    return f"{folder}/" if is_remote(folder) else {"driver": "file", "path": f"{folder}/"}


def _open_all(stores: Mapping[str, Any], driver: str) -> dict[str, tensorstore.TensorStore]:
    # A chunk lost in a copy would otherwise read as zeros.
    spec = {"driver": driver, "fill_missing_data_reads": False}
    context = tensorstore.Context()
    opening = {
        name: tensorstore.open(spec | {"kvstore": store}, read=True, context=context)
        for name, store in stores.items()
    }
    arrays = {name: future.result() for name, future in opening.items()}
    for name, array in arrays.items():
        # TensorStore would abort the process when it failed to allocate one.
        chunk: Any = array.chunk_layout.read_chunk.shape
        if math.prod(chunk) > max(array.size, _LARGE_CHUNK):
            raise ValueError(f"{name} has chunks far larger than itself")
    return arrays


def _architecture(checkpoint: epath.Path, shapes: Mapping[str, tuple[int, ...]]) -> T5Config:
    def layers(stack: str) -> int:
        # At least one, so that the check below names what is missing.
        return sum(bool(re.fullmatch(rf"{stack}/layers_\d+/mlp/wo/kernel", n)) for n in shapes) or 1

    def matrix(name: str) -> tuple[int, ...]:
        if len(shapes.get(name, ())) != 2 or 0 in shapes[name]:
            raise UserError(f"{checkpoint} is not a T5 of t5x.examples.t5: it has no matrix {name}")
        return shapes[name]

    vocab_size, emb_dim = matrix("token_embedder/embedding")
    heads, buckets = matrix("encoder/relpos_bias/rel_embedding")
    gated = "encoder/layers_0/mlp/wi_1/kernel" in shapes
    config = T5Config(
        emb_dim=emb_dim,
        num_heads=heads,
        head_dim=matrix("encoder/layers_0/attention/query/kernel")[1] // heads,
        mlp_dim=matrix("encoder/layers_0/mlp/wo/kernel")[0],
        num_encoder_layers=layers("encoder"),
        num_decoder_layers=layers("decoder"),
        vocab_size=vocab_size,
        mlp_activations=("gelu", "linear") if gated else ("relu",),
        logits_via_embedding="decoder/logits_dense/kernel" not in shapes,
        relative_buckets=buckets,
    )
    expected = {name: spec.shape for name, spec in weight_specs(config).items()}
    for name in expected | dict(shapes):
        if shapes.get(name) != expected.get(name):
            raise UserError(
                f"{checkpoint}: {name!r} is {shapes.get(name, 'missing')}, but in a T5 of this "
                f"size it is {expected.get(name, 'absent')}"
            )
    return config


def _vocabulary(checkpoint: epath.Path, config: T5Config) -> Vocabulary:
    if file := find_vocabulary(checkpoint):
        return Vocabulary.read(file)
    if config.vocab_size != T5Config.vocab_size:
        raise UserError(
            f"{checkpoint} has {config.vocab_size:,} tokens, so its vocabulary is not T5's: "
            f"copy its SentencePiece model to {checkpoint / VOCABULARY_FILE}"
        )
    return hub.standard_vocabulary()


def write_t5x(model: StoredModel, folder: Path) -> None:
    """Writes a model folder at step 0, one array at a time, and its architecture as gin macros."""
    import optax

    architecture = dataclasses.asdict(model.config)
    for name in _FIXED:
        if (value := architecture.pop(name)) != getattr(T5Config, name):
            raise UserError(f"t5x's T5 needs {name} to be {getattr(T5Config, name)}, not {value}")

    checkpoint = folder / "checkpoint_0"
    checkpoint.mkdir()
    weights, moments = {}, {}
    for name in weight_specs(model.config):
        weight = np.asarray(model.weight(name), np.float32)
        weights[name] = weight if weight.ndim == 1 else _write_array(checkpoint, name, weight)
        # t5x will not train from a checkpoint without Adafactor's state, so it gets a fresh one.
        _, *shapes = jax.eval_shape(optax.scale_by_factored_rms().init, weight)
        for moment, like in zip(("v_row", "v_col", "v"), shapes, strict=True):
            moments[f"{name}/{moment}"] = np.zeros(like.shape, np.float32)
        moments[f"{name}/m"] = np.zeros(1, np.float32)

    optimizer = {
        "target": traverse_util.unflatten_dict(weights, sep="/"),
        "state": {
            "step": np.int32(0),
            "param_states": traverse_util.unflatten_dict(moments, sep="/"),
        },
    }
    (checkpoint / _MSGPACK_FILE).write_bytes(
        serialization.msgpack_serialize({"version": _FORMAT_VERSION, "optimizer": optimizer})
    )
    # In a bucket, t5x's Orbax takes any folder without this file for a failed save, and deletes it.
    for written in [checkpoint, *checkpoint.glob("target.*")]:
        (written / COMMIT_FILE).touch()
    (folder / VOCABULARY_FILE).write_bytes(model.vocabulary.serialized)
    if model.template:
        (folder / _TEMPLATE_FILE).write_text(model.template)
    macros = [f"{name.upper()} = {value!r}\n" for name, value in architecture.items()]
    (folder / "model.gin").write_text("".join(macros))


def _write_array(checkpoint: Path, name: str, weight: np.ndarray) -> dict[str, Any]:
    """Returns the spec that stands for the array, with a path relative to the checkpoint."""
    folder = f"target.{name.replace('/', '.')}"
    # Weights barely compress, and small chunks let each device read little but its own shard.
    metadata = {
        "shape": list(weight.shape),
        "chunks": [min(size, 2048) for size in weight.shape],
        "compressor": None,
    }
    spec = {"driver": "zarr", "dtype": "float32", "metadata": metadata}
    here = spec | {"kvstore": _key_value_store(checkpoint / folder)}
    tensorstore.open(here, create=True).result().write(weight).result()
    return spec | {"kvstore": _key_value_store(folder)}
