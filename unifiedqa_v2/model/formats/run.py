"""Our own run folders, as a source of weights.

run.json            format version, architecture and lengths, and what the run trains on
spiece.model        the vocabulary
checkpoints/STEP/   Orbax: `state` (weights and optimiser) and `progress` (JSON)
"""

import json
import re
from typing import Any

import numpy as np
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.formats.stored import StoredModel, checksum
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.files import absolute, exists, is_remote

FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
GIN_FILE = "config.gin"
METRICS_FILE = "metrics.jsonl"
EVALUATIONS_FILE = "evaluations.jsonl"
TENSORBOARD = "tensorboard"
CHECKPOINTS = "checkpoints"
DAMAGED = "damaged"
# A checkpoint's name, and what it holds.
STEP_NAME = re.compile(r"0|[1-9][0-9]*")
STATE = "state"
PROGRESS_FILE = "progress/metadata"
COMMIT_FILE = "commit_success.txt"
_TRY_OLDER = "; name an older checkpoint"


def run_folder(path: epath.Path) -> epath.Path | None:
    """The run that `path` is, or is a checkpoint of."""
    run = path.parent.parent if path.parent.name == CHECKPOINTS else path
    path = run / MANIFEST_FILE
    return run if run.exists() and reading(path, lambda: exists(path)) else None


def read_manifest(run: epath.Path) -> dict[str, Any]:
    path = run / MANIFEST_FILE
    manifest = reading(path, lambda: json.loads(path.read_bytes()), ", or is not a run's manifest")
    if not (isinstance(manifest, dict) and {"format_version", "kind"} <= manifest.keys()):
        raise UserError(f"{path} was not written by `uqa train`, so {run} is not a run folder")
    if manifest["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {manifest['format_version']}, and this release "
            f"reads version {FORMAT_VERSION}: upgrade unifiedqa-v2"
        )
    return manifest


def checkpoint_names(run: epath.Path) -> list[str]:
    """Those of unfinished ones too."""
    folder = run / CHECKPOINTS
    return reading(folder, lambda: [x.name for x in folder.iterdir()] if exists(folder) else [])


def saved_steps(run: epath.Path) -> list[int]:
    """The steps of the checkpoints that were written to the end, oldest first."""

    def is_complete(name: str) -> bool:
        # On a disk, a checkpoint gets its name only once it is complete.
        mark = run / CHECKPOINTS / name / COMMIT_FILE
        return not is_remote(run) or reading(mark, mark.exists)

    return sorted(map(int, filter(is_complete, filter(STEP_NAME.fullmatch, checkpoint_names(run)))))


class SavedWeights:
    """Those of `RUN/checkpoints/STEP`, or of the newest checkpoint of `RUN`."""

    def __init__(self, run: epath.Path, path: epath.Path) -> None:
        steps = [step for step in saved_steps(run) if path in (run, run / CHECKPOINTS / str(step))]
        if not steps:
            raise UserError(f"{path} holds no complete checkpoint")
        self.step = steps[-1]
        self.folder = absolute(run / CHECKPOINTS / str(self.step))
        progress = self.folder / PROGRESS_FILE
        self.checksums: dict[str, int] = reading(
            self.folder,
            lambda: dict(json.loads(progress.read_bytes())["checksums"]["weights"]),
            _TRY_OLDER,
        )

    def read(self, name: str, index: tuple[slice, ...] = ()) -> np.ndarray:
        """A part cannot be checked alone. `StoredModel.load` adds up the parts' checksums."""
        import tensorstore

        base = f"{'' if is_remote(self.folder) else 'file://'}{self.folder}/{STATE}/"
        store = {"driver": "ocdbt", "base": base, "path": f"weights.{name}"}

        def read() -> np.ndarray:
            array = tensorstore.open({"driver": "zarr", "kvstore": store}, read=True).result()
            part, expected = array[index].read().result(), self.checksums[name]
            if part.shape == array.shape and checksum(part) != expected:
                raise ValueError(f"{name} does not match its checksum")
            return part

        return reading(self.folder, read, _TRY_OLDER)


def open_run(run: epath.Path, path: epath.Path) -> StoredModel:
    manifest = read_manifest(run)
    if (kind := manifest["kind"]) != "t5":
        raise UserError(f"{run} holds a {kind} model, which only `uqa relations` uses")
    config, lengths, fingerprint = reading(
        run / MANIFEST_FILE,
        lambda: (
            T5Config(**manifest["model"]),
            Lengths(**manifest["lengths"]),
            manifest["vocabulary"],
        ),
    )
    vocabulary = read_vocabulary(run)
    if vocabulary.fingerprint != fingerprint:
        raise UserError(f"{run / VOCABULARY_FILE} is not the vocabulary that the run trained with")
    weights = SavedWeights(run, path)
    return StoredModel(
        source=str(weights.folder),
        config=config,
        vocabulary=vocabulary,
        read=weights.read,
        checksums=weights.checksums,
        lengths=lengths,
        step=weights.step,
    )


def read_vocabulary(run: epath.Path) -> Vocabulary:
    return reading(run / VOCABULARY_FILE, lambda: Vocabulary.read(run / VOCABULARY_FILE))
