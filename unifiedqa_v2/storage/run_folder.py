"""A run folder: its layout, its manifest, its records and its lock. docs/training.md lists them."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage import files, locks
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.manifests import Manifest, differences, read_manifest, write_manifest
from unifiedqa_v2.storage.retries import retrying

MANIFEST_FILE = "run.json"
MANIFEST = Manifest(MANIFEST_FILE, version=1, key="kind", writer="uqa train")
GIN_FILE = "config.gin"
LAYOUT_FILE = "layout.json"
METRICS_FILE = "metrics.jsonl"
EVALUATIONS_FILE = "evaluations.jsonl"
TENSORBOARD = "tensorboard"
CHECKPOINTS = "checkpoints"
BEST = "best"
# All that a run may replace. The last three are the vocabularies of T5 and of the readers.
OWN_FILES = (
    *(MANIFEST_FILE, GIN_FILE, METRICS_FILE, EVALUATIONS_FILE, CHECKPOINTS, locks.LOCK_FILE),
    *(LAYOUT_FILE, BEST, "spiece.model", "words.json", "vectors.npy"),
)
# Inside a checkpoint, as Orbax lays it out.
STATE = "state"
_PROGRESS_FILE = "progress/metadata"
_BASE_FILE = "base_of_adapters"
COMMIT_FILE = "commit_success.txt"
_STEP = re.compile(r"0|[1-9][0-9]*")
_DRAFT_SUFFIX = ".orbax-checkpoint-tmp"
# The one before the newest is there in case the newest gets damaged.
NEWEST_KEPT = 2
# What a run of T5 that does not say otherwise was trained with.
_T5_UNLESS_NAMED = {
    "template": "unifiedqa",
    "optimizer": {
        "name": "adafactor",
        "state": "count int32, v float32, v_col float32, v_row float32",
    },
}

_log = logging.getLogger(__name__)


class Best(NamedTuple):
    """The content of `RUN/best`. It is a file, since a bucket has no links."""

    step: int
    # The newest step, if that scored below step 0 and plain `RUN` is not to give it.
    instead_of: int | None = None


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: epath.Path

    def __str__(self) -> str:
        return str(self.path)

    @classmethod
    def containing(cls, path: epath.Path) -> RunFolder | None:
        """The run that `path` is, or is a checkpoint of."""
        run = cls(path.parent.parent if path.parent.name == CHECKPOINTS else path)
        if run.exists():
            return run
        is_best = path.name == BEST and not os.path.isdir(path)
        return cls(path.parent) if is_best and cls(path.parent).exists() else None

    def exists(self) -> bool:
        manifest = self.path / MANIFEST_FILE
        is_there = files.is_remote(self.path) or self.path.exists()
        return is_there and reading(manifest, lambda: files.exists(manifest))

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return locks.claim(self.path)

    def read(self, name: str) -> bytes:
        return reading(self.path / name, lambda: files.read_bytes(self.path / name))

    def manifest(self) -> dict[str, Any]:
        named = read_manifest(self.path, MANIFEST)
        if named["kind"] == "t5":
            return _T5_UNLESS_NAMED | named
        model = {"abstains_against": "best_span"} | named.get("model", {})
        return {"dtype": "float32"} | named | {"model": model}

    def manifest_to_resume(self, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        """None until there is a checkpoint. Refuses settings that would make it another run."""
        if not (self.exists() and (before := self.manifest()) and self.trained_steps()):
            return None
        now = json.loads(json.dumps(settings))
        if changes := [*differences("", {key: before.get(key) for key in now}, now)]:
            more = f"; and {len(changes) - 3} more" if len(changes) > 3 else ""
            raise UserError(
                f"{self} holds another run, so choose a new folder: {'; '.join(changes[:3])}{more}"
            )
        return before

    def describe(self, manifest: Mapping[str, Any], others: Mapping[str, bytes], step: int) -> None:
        """Other settings, under which the run came to `step`, stay on record beside the new."""

        def write() -> None:
            # The manifest comes first, as it is what marks the other files as ours.
            write_manifest(self.path, MANIFEST, manifest)
            for name, content in others.items():
                earlier = self.read(name) if files.exists(self.path / name) else None
                if earlier == content:
                    continue
                record = self.path / f"config-until-{step}.gin"
                if name == GIN_FILE and step and earlier and not files.exists(record):
                    files.write_whole(record, earlier)
                files.write_whole(self.path / name, content)

        self._writing(write)

    def begin_again(self) -> None:
        """Step 0 is only a copy of the first weights, which a new start may have others for."""

        def remove() -> None:
            self.name_best(None)
            self._remove({0}.intersection(self.saved_steps()))

        self._writing(remove)

    def settings(self) -> dict[str, Any]:
        """What config.gin binds, by names like `Selection.names`. Empty if it cannot be parsed."""
        from unifiedqa_v2.storage.gin_text import read_bindings

        is_there = files.exists(self.path / GIN_FILE)
        return read_bindings(self.read(GIN_FILE).decode(errors="replace") if is_there else "")

    def kept_steps(self) -> list[int]:
        """All that earlier commands asked to keep. Release 0.2.0 noted them only in config.gin."""
        if (kept := self.manifest().get("kept_steps")) is None:
            kept = self.settings().get("Schedule.kept_steps") or []
        return [kept] if isinstance(kept, int) else [*kept]

    def records(self, name: str) -> list[dict[str, Any]]:
        """The lines of a file of metrics or evaluations, without any that a kill cut off."""
        path, records = self.path / name, []
        for line in files.read_bytes(path).splitlines() if files.exists(path) else ():
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
        return [record for record in records if isinstance(record, dict) and "step" in record]

    def checkpoint(self, step: int) -> epath.Path:
        return files.absolute(self.path) / CHECKPOINTS / str(step)

    def draft(self, step: int) -> epath.Path:
        """Where a checkpoint is written. In a bucket, which cannot rename a folder, in place."""
        suffix = "" if files.is_remote(self.path) else _DRAFT_SUFFIX
        return self.checkpoint(step).parent / f"{step}{suffix}"

    def saved_steps(self) -> list[int]:
        """Those of the checkpoints that were written to the end, oldest first."""

        def is_complete(step: int) -> bool:
            mark = self.checkpoint(step) / COMMIT_FILE
            return not files.is_remote(mark) or files.exists(mark)

        return sorted(filter(is_complete, map(int, filter(_STEP.fullmatch, self._checkpoints()))))

    def trained_steps(self) -> list[int]:
        """Without step 0, which is saved only in case no later one beats it."""
        return [step for step in self.saved_steps() if step]

    def step_at(self, path: epath.Path) -> int:
        """Of `RUN/checkpoints/STEP`, of `RUN/best`, or of the newest checkpoint of `RUN`."""
        saved = self.saved_steps()
        if path == self.path / BEST:
            if not (best := self.best()):
                raise UserError(f"{self} has no best step, as it has no held-out scores")
            path = self.path / CHECKPOINTS / str(best.step)
        if path == self.path and any(saved):
            if (best := self.best()) and best.instead_of == saved[-1] and best.step in saved:
                message = "Using step %d of %s, since step %d scored lower than step 0"
                _log.info(message, best.step, self, best.instead_of)
                return best.step
            return saved[-1]
        for step in saved:
            if path == self.path / CHECKPOINTS / str(step):
                return step
        raise UserError(f"{path} holds no complete checkpoint")

    def best(self) -> Best | None:
        path = self.path / BEST

        def read() -> Best | None:
            is_there = not os.path.isdir(path) and files.exists(path)
            return Best(**json.loads(files.read_bytes(path))) if is_there else None

        return reading(path, read, "; delete it, or name a checkpoint")

    def name_best(self, best: Best | None) -> None:
        path = self.path / BEST
        # A folder of that name is the user's.
        if os.path.isdir(path):
            return
        if best:
            self._writing(lambda: files.write_whole(path, json.dumps(best._asdict()).encode()))
        else:
            path.unlink(missing_ok=True)

    def progress(self, step: int) -> dict[str, Any]:
        """A checkpoint's place in the data, and its arrays' `checksums`."""
        return dict(json.loads(files.read_bytes(self.checkpoint(step) / _PROGRESS_FILE)))

    def complete(self, step: int, progress: Mapping[str, Any]) -> None:
        """Makes a checkpoint of a draft whose state is written."""
        draft = self.draft(step)
        (draft / _PROGRESS_FILE).parent.mkdir(exist_ok=True)
        (draft / _PROGRESS_FILE).write_text(json.dumps(progress))
        for part in (draft / STATE, (draft / _PROGRESS_FILE).parent, draft):
            (part / COMMIT_FILE).write_text("complete")
        if draft != self.checkpoint(step):
            draft.rename(self.checkpoint(step))

    def remove_old(self, kept_steps: Collection[int]) -> None:
        saved, best = self.saved_steps(), self.best()
        newest = [step for step in saved[-NEWEST_KEPT:] if step]
        old = {*saved} - {*newest, *kept_steps, *([best.step] if best else [])}
        self._remove([x for x in old if not files.exists(self.checkpoint(x) / _BASE_FILE)])

    def keep_as_base(self, step: int) -> None:
        """Adapters are of no use without their base, so this run must never delete it."""
        # Whoever cannot write here cannot go on with the run either.
        with contextlib.suppress(OSError, UserError):
            files.write_whole(self.checkpoint(step) / _BASE_FILE, b"")

    def _remove(self, steps: Collection[int]) -> None:
        """Each first becomes a draft, so that a kill leaves nothing that looks damaged."""
        for step in sorted(steps):
            if files.is_remote(self.path):
                (self.checkpoint(step) / COMMIT_FILE).unlink(missing_ok=True)
            else:
                self.draft(step).rmtree(missing_ok=True)
                self.checkpoint(step).rename(self.draft(step))
        self._remove_drafts()

    def set_aside(self, damaged: Collection[int]) -> None:
        """Frees the names of the steps to come. What is damaged is moved, never deleted."""

        def tidy() -> None:
            for step in (step for step in self.saved_steps() if step in damaged):
                aside = self.path / "damaged" / f"{step}-at-{int(time.time())}"
                files.move(self.checkpoint(step), aside)
            self._remove_drafts()

        self._writing(tidy)

    def _checkpoints(self) -> list[str]:
        folder = self.path / CHECKPOINTS
        return reading(folder, lambda: files.names_in(folder))

    def _remove_drafts(self) -> None:
        saved = {*map(str, self.saved_steps())}
        for name in self._checkpoints():
            if name not in saved and _STEP.fullmatch(name.removesuffix(_DRAFT_SUFFIX)):
                (self.path / CHECKPOINTS / name).rmtree(missing_ok=True)

    def _writing(self, write: Callable[[], None]) -> None:
        retrying(write, f"{self} cannot be written", lambda error: isinstance(error, OSError))


def checksum(array: Any) -> Any:
    """The wrapping sum of an array's bits, which is the same however the array is sharded."""
    return array.view(f"uint{8 * array.dtype.itemsize}").sum(dtype="uint32")
