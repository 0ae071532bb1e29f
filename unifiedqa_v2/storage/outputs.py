"""The one rule for what a command may replace.

That is a file which we can tell that we wrote, or one that the user named and that is no input.
A folder's files are ours when its manifest is: `run.json`, `results.json` and the like.
"""

import contextlib
import fnmatch
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage import run_folder
from unifiedqa_v2.storage.files import exists, is_remote, write_whole
from unifiedqa_v2.storage.locks import LOCK_FILE, is_lock
from unifiedqa_v2.storage.manifests import Manifest, read_manifest

_WEIGHT_FILES = ("*.safetensors", "*.bin", "*.index.json")
# The file that marks a folder as a model, and the names of that model's parts.
_MODEL_FILES = {
    run_folder.MANIFEST_FILE: (*run_folder.OWN_FILES, "config-until-*.gin"),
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
    _check_outside_checkpoints(output)


def check_folder(path: epath.Path) -> None:
    """Before any work, and without leaving a folder behind if that then fails."""
    _check_outside_checkpoints(path)
    if not is_remote(path):
        nearest = next(part for part in (path, *path.parents) if os.path.lexists(part))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise UserError(f"cannot write to {path}: {nearest} is not a writable folder")


def refuse_existing(folder: epath.Path, names: Iterable[str], writer: str) -> None:
    """For a folder with no manifest of `writer`, whose files are therefore someone else's."""
    for name in names:
        if (folder / name).exists() and not (name == LOCK_FILE and is_lock(folder / name)):
            raise _not_ours(folder / name, writer)


def check_manifest(folder: epath.Path, manifest: Manifest, names: Iterable[str]) -> None:
    """Refuses to write these names, unless the folder has this manifest or none of them."""
    check_folder(folder)
    if exists(folder / manifest.file):
        read_manifest(folder, manifest)
    else:
        refuse_existing(folder, names, manifest.writer)


def write_unless_edited(folder: epath.Path, files: Mapping[str, bytes], writer: str) -> None:
    """For files that people edit. Writes none if any is not as we left it."""
    check_folder(folder)
    left = {}
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        left = dict(json.loads((folder / _CHECKSUMS_FILE).read_bytes()))
    now = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    for name in files:
        if exists(path := folder / name):
            found = None if path.is_dir() else hashlib.sha256(path.read_bytes()).hexdigest()
            if not found or found not in (left.get(name), now[name]):
                raise _not_ours(path, writer)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {**files, _CHECKSUMS_FILE: json.dumps(now).encode()}.items():
        write_whole(folder / name, content)


def _check_outside_checkpoints(path: epath.Path) -> None:
    """What lies among checkpoints is taken for a part of them, and deleted with them."""
    for folder in (path := _without_links(path), *path.parents):
        if folder.name == run_folder.CHECKPOINTS:
            marks = [folder.parent / run_folder.MANIFEST_FILE]
        elif _T5X_CHECKPOINT.fullmatch(folder.name):
            marks = [folder / "checkpoint", folder / "state" / "_METADATA"]
        else:
            continue
        if any(mark.exists() for mark in marks):
            raise UserError(f"{path} is inside {folder}, which is for checkpoints alone")


def _without_links(path: epath.Path) -> epath.Path:
    return path if is_remote(path) else epath.Path(os.path.realpath(path))


def _not_ours(path: epath.Path, writer: str) -> UserError:
    return UserError(
        f"`{writer}` would overwrite {path}, which is not as it wrote it: "
        "move that away, or choose another folder"
    )


def _is_same_file(output: epath.Path, name: str) -> bool:
    if is_remote(output) or is_remote(name):
        return os.fspath(output) == name
    try:
        read = os.fstat(0) if name == "-" else os.stat(os.path.expanduser(name))
        return os.path.isfile(output) and os.path.samestat(read, os.stat(output))
    except OSError:
        return False
