"""The one rule for what a command may replace.

That is a file which we can tell that we wrote, or one that the user named and that is no input.
A folder's files are ours when its manifest is: `run.json`, `results.json` and the like.
"""

import fnmatch
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage.files import exists, is_remote, write_whole
from unifiedqa_v2.storage.locks import LOCK_FILE, is_lock

RUN_FILES = (
    *("run.json", "config.gin", "metrics.jsonl", "evaluations.jsonl", "checkpoints"),
    *("spiece.model", "words.json", "vectors.npy", LOCK_FILE),
)
_WEIGHT_FILES = ("*.safetensors", "*.bin", "*.index.json")
# The file that marks a folder as a model, and the names of that model's parts.
_MODEL_FILES = {
    "run.json": (*RUN_FILES, "config-until-*.gin"),
    "config.json": ("config.json", "spiece.model", "tokenizer*.json", *_WEIGHT_FILES),
    "spiece.model": ("spiece.model", "*.gin"),
}
_T5X_CHECKPOINT = re.compile(r"checkpoint_\d+")
_CHECKSUMS_FILE = ".uqa-checksums.json"


def check_file(output: epath.Path, inputs: Iterable[str | None]) -> None:
    """For a file that the user named. An input of `-` is standard input."""
    for name in filter(None, inputs):
        if _is_same_file(output, name):
            which = "standard input" if name == "-" else name
            raise UserError(f"--output {output} would overwrite {which}, which is an input")
    for path in dict.fromkeys([output, _without_links(output)]):
        for mark, parts in _MODEL_FILES.items():
            is_part = any(fnmatch.fnmatch(path.name, part) for part in parts)
            if is_part and (path.parent / mark).exists():
                raise UserError(f"--output would overwrite {output}, which is part of a model")
    check_folder(output)


def check_folder(path: epath.Path) -> None:
    """What lies among checkpoints is taken for a part of them, and deleted with them."""
    for folder in (path := _without_links(path), *path.parents):
        if folder.name == "checkpoints":
            marks = [folder.parent / "run.json"]
        elif _T5X_CHECKPOINT.fullmatch(folder.name):
            marks = [folder / "checkpoint", folder / "state" / "_METADATA"]
        else:
            continue
        if any(mark.exists() for mark in marks):
            raise UserError(f"{path} is inside {folder}, which is for checkpoints alone")


def refuse_existing(folder: epath.Path, names: Iterable[str], writer: str) -> None:
    """For a folder with no manifest of `writer`, whose files are therefore someone else's."""
    for name in names:
        if (folder / name).exists() and not (name == LOCK_FILE and is_lock(folder / name)):
            raise _not_ours(folder / name, writer)


def check_manifest(
    folder: epath.Path, manifest: str, key: str, names: Iterable[str], writer: str
) -> None:
    """Refuses to write these names, unless the manifest has a format version and `key`."""
    check_folder(folder)
    if not {"format_version", key} <= _read_object(folder / manifest).keys():
        refuse_existing(folder, [manifest, *names], writer)


def write_unless_edited(folder: epath.Path, files: Mapping[str, bytes], writer: str) -> None:
    """For files that people edit. Writes none if any is not as we left it."""
    check_folder(folder)
    left = _read_object(folder / _CHECKSUMS_FILE)
    now = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    for name in files:
        if exists(path := folder / name):
            found = None if path.is_dir() else hashlib.sha256(path.read_bytes()).hexdigest()
            if not found or found not in (left.get(name), now[name]):
                raise _not_ours(path, writer)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {**files, _CHECKSUMS_FILE: json.dumps(now).encode()}.items():
        write_whole(folder / name, content)


def _without_links(path: epath.Path) -> epath.Path:
    return path if is_remote(path) else epath.Path(os.path.realpath(path))


def _not_ours(path: epath.Path, writer: str) -> UserError:
    return UserError(
        f"`{writer}` would overwrite {path}, which is not as it wrote it: "
        "move that away, or choose another folder"
    )


def _read_object(path: epath.Path) -> dict:
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _is_same_file(output: epath.Path, name: str) -> bool:
    if is_remote(output) or is_remote(name):
        return os.fspath(output) == name
    try:
        read = os.fstat(0) if name == "-" else os.stat(os.path.expanduser(name))
        return os.path.isfile(output) and os.path.samestat(read, os.stat(output))
    except OSError:
        return False
