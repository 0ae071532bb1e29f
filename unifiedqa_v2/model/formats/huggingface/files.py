"""A model's files, wherever they are, and the tensors in them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.torch_pickle import TorchFile
from unifiedqa_v2.storage.damage import reading

# Gives the local path of one of a model's files, or None if it has no such file.
Fetch = Callable[[str], Path | None]

_FLOATS = ("F16", "BF16", "F32", "F64")


class SafetensorsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def shapes(self) -> dict[str, tuple[int, ...]]:
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                tensors = {name: file.get_slice(name) for name in file.offset_keys()}
                for name, tensor in tensors.items():
                    # These have the right shape, and mean nothing without their scales.
                    if name.endswith(".weight") and (kind := tensor.get_dtype()) not in _FLOATS:
                        raise UserError(f"{self.path} is quantised to {kind}, which cannot be read")
                return {name: tuple(tensor.get_shape()) for name, tensor in tensors.items()}
        except safetensors.SafetensorError as error:
            raise UserError(f"{self.path} is damaged or cut off: {error}") from None

    def read(self, name: str, index: tuple[slice, ...]) -> np.ndarray:
        # Opened for each read, so that the pages that it maps are given back at once.
        with safetensors.safe_open(self.path, "numpy") as file:
            whole = all(part == slice(None) for part in index)
            return file.get_tensor(name) if whole else file.get_slice(name)[index]


WeightFile = SafetensorsFile | TorchFile
OPENERS: dict[str, type[WeightFile]] = {
    "model.safetensors": SafetensorsFile,
    "pytorch_model.bin": TorchFile,
}


class Tensors:
    """Those of all of a model's files, by transformers' names."""

    def __init__(self, files: list[WeightFile]) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._files: dict[str, WeightFile] = {}
        for file in files:
            found = file.shapes()
            self.shapes |= found
            self._files |= dict.fromkeys(found, file)

    def read(self, name: str, index: tuple[slice, ...] = ()) -> np.ndarray:
        return self._files[name].read(name, index)


def files_at_hand(at_hand: Fetch) -> list[WeightFile]:
    """A cache does not say which formats a repository lacks, so any whole one in it will do."""
    for name, opener in OPENERS.items():
        paths = [at_hand(shard) for shard in _shard_names(name, at_hand)]
        if paths and all(paths):
            return [opener(path) for path in paths if path]
    return []


def fetched_files(source: str, fetch: Fetch) -> list[WeightFile]:
    for name, opener in OPENERS.items():
        if shards := _shard_names(name, fetch):
            return [opener(require(source, fetch, shard)) for shard in shards]
    raise no_weights(source)


def no_weights(source: str) -> UserError:
    return UserError(f"{source} has neither model.safetensors nor pytorch_model.bin")


def _shard_names(name: str, fetch: Fetch) -> list[str]:
    """The files that hold the weights in one format: none, one, or those in its index."""
    return [name] if fetch(name) else indexed_names(name, fetch)


def indexed_names(name: str, fetch: Fetch) -> list[str]:
    if index := fetch(f"{name}.index.json"):
        return read_json(index, lambda found: sorted({*map(str, found["weight_map"].values())}))
    return []


def require(source: str, fetch: Fetch, filename: str) -> Path:
    if path := fetch(filename):
        return path
    raise UserError(f"{source} has no {filename}")


def read_json[Part](path: Path, pick: Callable[[Any], Part]) -> Part:
    or_other = ", or not laid out as transformers writes it"
    return reading(path, lambda: pick(json.loads(path.read_bytes())), or_other)
