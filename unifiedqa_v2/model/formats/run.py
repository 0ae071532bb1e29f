"""Our own run folders, as a source of weights.

run.json            format version, architecture and lengths, and what the run trains on
spiece.model        the vocabulary
checkpoints/STEP/   Orbax: `state` (weights and optimiser) and `progress` (JSON)
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.files import absolute, is_remote
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary

FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
CHECKPOINTS = "checkpoints"
GIN_FILE = "config.gin"
METRICS_FILE = "metrics.jsonl"
EVALUATIONS_FILE = "evaluations.jsonl"
_TRY_OLDER = "; name an older checkpoint"


def run_folder(path: epath.Path) -> epath.Path | None:
    """The run that `path` is, or is a checkpoint of."""
    run = path.parent.parent if path.parent.name == CHECKPOINTS else path
    return run if (run / MANIFEST_FILE).exists() else None


def read_manifest(run: epath.Path) -> dict[str, Any]:
    path = run / MANIFEST_FILE
    with _naming_damage(path):
        manifest = dict(json.loads(path.read_bytes()))
    if manifest.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {manifest.get('format_version')}, and this release "
            f"reads version {FORMAT_VERSION}: upgrade unifiedqa-v2"
        )
    return manifest


def saved_steps(run: epath.Path) -> list[int]:
    """The steps of the checkpoints that were written to the end, oldest first."""
    import orbax.checkpoint as ocp

    return sorted(ocp.utils.checkpoint_steps(run / CHECKPOINTS))


class SavedWeights:
    """Those of `RUN/checkpoints/STEP`, or of the newest checkpoint of `RUN`.

    Read without Orbax, which may tidy a folder that a run is still writing to.
    """

    def __init__(self, run: epath.Path, path: epath.Path) -> None:
        steps = [step for step in saved_steps(run) if path in (run, run / CHECKPOINTS / str(step))]
        if not steps:
            raise UserError(f"{path} holds no complete checkpoint")
        self.step = steps[-1]
        self.folder = absolute(run / CHECKPOINTS / str(self.step))
        with _naming_damage(self.folder, _TRY_OLDER):
            progress = json.loads((self.folder / "progress" / "metadata").read_bytes())
            self.checksums: dict[str, int] = progress["checksums"]["weights"]

    def read(self, name: str, index: tuple[slice, ...] = ()) -> np.ndarray:
        import tensorstore

        base = f"{'' if is_remote(self.folder) else 'file://'}{self.folder}/state/"
        store = {"driver": "ocdbt", "base": base, "path": f"weights.{name}"}
        with _naming_damage(self.folder, _TRY_OLDER):
            array = tensorstore.open({"driver": "zarr", "kvstore": store}, read=True).result()
            part = array[index].read().result()
            if part.shape == array.shape and checksum(part) != self.checksums[name]:
                raise ValueError(f"{name} does not match its checksum")
            return part


def open_run(run: epath.Path, path: epath.Path) -> StoredModel:
    manifest = read_manifest(run)
    with _naming_damage(run / MANIFEST_FILE):
        if (kind := manifest["kind"]) != "t5":
            raise UserError(f"{run} holds a {kind} model, which only `uqa relations` uses")
        config, lengths = T5Config(**manifest["model"]), Lengths(**manifest["lengths"])
        fingerprint = manifest["vocabulary"]
    vocabulary = Vocabulary.read(run / VOCABULARY_FILE)
    if vocabulary.fingerprint != fingerprint:
        raise UserError(f"{run / VOCABULARY_FILE} is not the vocabulary that the run trained with")
    weights = SavedWeights(run, path)
    return StoredModel(
        config=config, vocabulary=vocabulary, read=weights.read, lengths=lengths, step=weights.step
    )


def checksum(array: Any) -> Any:
    """The wrapping sum of an array's bits, which is the same however the array is sharded."""
    return array.view(np.uint32).sum(dtype=np.uint32)


@contextlib.contextmanager
def _naming_damage(path: epath.Path, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, OSError, LookupError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(" [")[0]
        raise UserError(f"{path} is damaged{remedy}: {cause}") from None
