"""Opens a folder or a repository."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.formats.huggingface import files
from unifiedqa_v2.model.formats.huggingface.adapters import ADAPTER_CONFIG
from unifiedqa_v2.model.formats.huggingface.config import CONFIG_FILE, config_from_json, template_in
from unifiedqa_v2.model.formats.huggingface.files import Fetch
from unifiedqa_v2.model.formats.huggingface.tokenizer import read_vocabulary
from unifiedqa_v2.model.formats.huggingface.weights import weights_in
from unifiedqa_v2.model.formats.stored import StoredModel

_TRAINER_CHECKPOINT = re.compile(r"checkpoint-([0-9]+)")


def open_huggingface(source: str, at_hand: Fetch, fetch: Fetch) -> StoredModel:
    """Calls `fetch`, which may download, only if the files `at_hand` are not enough."""
    settings = _settings(source, fetch)
    config = config_from_json(source, settings)
    vocabulary = read_vocabulary(source, settings, at_hand, fetch)
    tensors = files.Tensors(files.files_at_hand(at_hand) or files.fetched_files(source, fetch))
    config, read = weights_in(source, tensors, config)
    return StoredModel(
        source=source,
        config=config,
        vocabulary=vocabulary,
        template=template_in(settings),
        read=read,
    )


def open_repository(repository: str, *, download: bool) -> StoredModel:
    """Without `download`, the Hub is only asked whether it serves the weights that we lack."""
    at_hand, fetch = (functools.partial(find, repository) for find in (hub.cached, hub.fetch))
    opened = functools.cache(lambda: open_huggingface(repository, at_hand, fetch))
    if download or files.files_at_hand(at_hand):
        return opened()
    settings = _settings(repository, fetch)

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        if opened().config != model.config:
            raise UserError(f"{repository} has an output layer of its own; run the command again")
        return opened().read(name, index)

    model = StoredModel(
        source=repository,
        config=config_from_json(repository, settings),
        vocabulary=read_vocabulary(repository, settings, at_hand, fetch),
        template=template_in(settings),
        read=read,
    )
    for name in files.OPENERS:
        shards = [name] if hub.size(repository, name) else files.indexed_names(name, fetch)
        sizes = {shard: hub.size(repository, shard) for shard in shards if not at_hand(shard)}
        if missing := [shard for shard, size in sizes.items() if not size]:
            raise UserError(f"{repository} has no {missing[0]}")
        if sizes:
            return dataclasses.replace(model, bytes_to_download=sum(sizes.values()))
    raise files.no_weights(repository)


def model_folder(folder: Path) -> Path | None:
    """The folder itself, or else the newest whole checkpoint that a Trainer wrote in it."""
    if _holds_a_model(folder) or not folder.is_dir():
        return folder if folder.is_dir() else None
    steps = {int(m[1]): x for x in folder.iterdir() if (m := _TRAINER_CHECKPOINT.fullmatch(x.name))}
    whole = [steps[step] for step in sorted(steps) if _holds_a_model(steps[step])]
    # A Trainer writes its state last, so one without it may have been cut off.
    finished = [path for path in whole if (path / "trainer_state.json").is_file()] or whole
    return finished[-1] if finished else folder if (folder / CONFIG_FILE).exists() else None


def finder(folder: Path) -> Fetch:
    """A Trainer's checkpoint may leave the tokenizer to the folder above it."""
    is_checkpoint = _TRAINER_CHECKPOINT.fullmatch(folder.name)

    def find(filename: str) -> Path | None:
        inherits = is_checkpoint and ("token" in filename or filename.startswith("spiece"))
        paths = [folder / filename, *[folder.parent / filename] * bool(inherits)]
        return next((path for path in paths if path.is_file()), None)

    return find


def _holds_a_model(folder: Path) -> bool:
    weights = [name + suffix for name in files.OPENERS for suffix in ("", ".index.json")]
    has_weights = any((folder / name).is_file() for name in weights)
    return (folder / ADAPTER_CONFIG).is_file() or (has_weights and (folder / CONFIG_FILE).is_file())


def _settings(source: str, fetch: Fetch) -> dict[str, Any]:
    return files.read_json(files.require(source, fetch, CONFIG_FILE), dict)
