"""The JSON file that says what a folder holds, and in which version of its format."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage import files
from unifiedqa_v2.storage.damage import reading


class Manifest(NamedTuple):
    file: str
    version: int
    # A key that tells it from someone else's file of the same name.
    key: str
    # The command that writes it.
    writer: str


def read_manifest(folder: epath.Path, manifest: Manifest) -> dict[str, Any]:
    path, or_other = folder / manifest.file, f", or was not written by `{manifest.writer}`"
    content = reading(path, lambda: dict(json.loads(files.read_bytes(path))), or_other)
    if (version := content.get("format_version", manifest.version)) != manifest.version:
        raise UserError(
            f"{path} has format version {version!r}, and this release reads version "
            f"{manifest.version}: upgrade unifiedqa-v2"
        )
    if not {"format_version", manifest.key} <= content.keys():
        raise UserError(f"{path} is damaged{or_other}")
    return content


def write_manifest(folder: epath.Path, manifest: Manifest, content: Mapping[str, Any]) -> None:
    document = json.dumps({"format_version": manifest.version, **content}, indent=2)
    files.write_whole(folder / manifest.file, document.encode() + b"\n")


def differences(name: str, before: Any, now: Any) -> Iterator[str]:
    """Between two values of a manifest, in words."""
    if isinstance(before, dict) and isinstance(now, dict):
        yield from (f"{name} had {key}" for key in before if key not in now)
        yield from (f"{name} did not have {key}" for key in now if key not in before)
        # A task's place decides how it is shuffled, and when it is drawn.
        if name == "data" and before.keys() == now.keys() and [*before] != [*now]:
            yield f"data was named in the order {' '.join(before)}"
        for key in (key for key in before if key in now):
            yield from differences(f"{name} {key}".strip(), before[key], now[key])
    elif before != now and name.endswith(("tokens", "vocabulary")):
        yield f"the {name} changed"
    elif before != now:
        yield f"{name} was {before}, and is now {now}"
