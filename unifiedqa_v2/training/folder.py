"""The run folder: what describes it, and whether a command may resume it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats import run
from unifiedqa_v2.storage import outputs
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.files import exists, write_whole
from unifiedqa_v2.storage.retries import retrying

_KEPT_IN_GIN = re.compile(r"^(?:KEPT_STEPS|Schedule\.kept_steps) =([\s\\(\[\d,]*)", re.MULTILINE)


def manifest_to_resume(folder: epath.Path) -> dict[str, Any] | None:
    """The manifest of the run in this folder, if it has got as far as a checkpoint."""
    outputs.check_folder(folder)
    if not run.run_folder(folder):
        outputs.refuse_existing(folder, outputs.RUN_FILES, "uqa train")
        return None
    manifest = run.read_manifest(folder)
    return manifest if run.saved_steps(folder) else None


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
        # A task's place decides how it is shuffled, and when it is drawn.
        if name == "data" and before.keys() == now.keys() and [*before] != [*now]:
            yield f"data was named in the order {' '.join(before)}"
        for key in (key for key in before if key in now):
            yield from _changes(f"{name} {key}".strip(), before[key], now[key])
    elif before != now and name.endswith(("tokens", "vocabulary")):
        yield f"the {name} changed"
    elif before != now:
        yield f"{name} was {before}, and is now {now}"


def kept_steps(folder: epath.Path, manifest: dict[str, Any]) -> list[int]:
    """All that earlier commands asked to keep. Release 0.2.0 noted them only in config.gin."""
    if "kept_steps" in manifest:
        return manifest["kept_steps"]
    path = folder / run.GIN_FILE
    settings = reading(path, lambda: path.read_text() if exists(path) else "")
    return [*map(int, re.findall(r"\d+", " ".join(_KEPT_IN_GIN.findall(settings))))]


def write_description(
    folder: epath.Path,
    manifest: Mapping[str, Any],
    files: Mapping[str, bytes],
    *,
    kept: Sequence[int],
    step: int,
) -> None:
    """Other settings, under which the run came to `step`, stay on record beside the new ones."""
    described = {"format_version": run.FORMAT_VERSION, **manifest, "kept_steps": kept}
    # The manifest comes first, as it is what marks the other files as ours.
    contents = {run.MANIFEST_FILE: json.dumps(described, indent=2).encode(), **files}

    def write() -> None:
        for name, content in contents.items():
            earlier = (folder / name).read_bytes() if exists(folder / name) else None
            if earlier == content:
                continue
            record = folder / f"config-until-{step}.gin"
            if name == run.GIN_FILE and step and earlier and not exists(record):
                write_whole(record, earlier)
            write_whole(folder / name, content)

    retrying(write, f"{folder} cannot be written", lambda error: isinstance(error, OSError))
