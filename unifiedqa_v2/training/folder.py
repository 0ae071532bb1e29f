"""The run folder: what describes it, and whether a command may resume it."""

import json
from collections.abc import Iterator
from typing import Any

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.files import write_whole
from unifiedqa_v2.model.formats import run
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE


def manifest_to_resume(folder: epath.Path) -> dict[str, Any] | None:
    """The manifest of the run in this folder, if it has got as far as a checkpoint."""
    if run.run_folder(folder):
        return run.read_manifest(folder) if run.saved_steps(folder) else None
    for name in (VOCABULARY_FILE, run.GIN_FILE, run.METRICS_FILE, run.CHECKPOINTS):
        if (folder / name).exists():
            raise UserError(
                f"{folder} is not a run folder, and training would overwrite its {name}"
            )
    return None


def check_unchanged(folder: epath.Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuses to resume with settings that would make it another run."""
    if changes := list(
        _changes("", {key: before.get(key) for key in now}, json.loads(json.dumps(now)))
    ):
        more = f"; and {len(changes) - 3} more" if len(changes) > 3 else ""
        raise UserError(
            f"{folder} holds another run, so choose a new folder: {'; '.join(changes[:3])}{more}"
        )


def _changes(name: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        yield from (f"{name} had {key}" for key in before if key not in now)
        yield from (f"{name} did not have {key}" for key in now if key not in before)
        for key in (key for key in before if key in now):
            yield from _changes(f"{name} {key}".strip(), before[key], now[key])
    elif before != now and name.endswith(("tokens", "vocabulary")):
        yield f"the {name} changed"
    elif before != now:
        yield f"{name} was {before}, and is now {now}"


def write_description(
    folder: epath.Path, manifest: dict[str, Any], files: dict[str, bytes]
) -> None:
    versioned = {"format_version": run.FORMAT_VERSION} | manifest
    write_whole(folder / run.MANIFEST_FILE, json.dumps(versioned, indent=2).encode())
    for name, content in files.items():
        if not (folder / name).exists() or (folder / name).read_bytes() != content:
            write_whole(folder / name, content)
