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


def is_run(path: epath.Path) -> bool:
    return (_run_folder(path) / MANIFEST_FILE).exists()


def _run_folder(path: epath.Path) -> epath.Path:
    return path.parent.parent if path.parent.name == CHECKPOINTS else path


def read_manifest(run: epath.Path) -> dict[str, Any]:
    path = run / MANIFEST_FILE
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None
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


def open_run(path: epath.Path) -> StoredModel:
    """Opens `RUN/checkpoints/STEP`, or the newest checkpoint of `RUN`."""
    import tensorstore

    run = _run_folder(path)
    manifest = read_manifest(run)
    if manifest["kind"] != "t5":
        raise UserError(f"{run} holds a {manifest['kind']} model, which only `uqa relations` uses")
    steps = [step for step in saved_steps(run) if path in (run, run / CHECKPOINTS / str(step))]
    if not steps:
        raise UserError(f"{path} holds no complete checkpoint")
    folder = absolute(run / CHECKPOINTS / str(steps[-1]))
    store = {
        "driver": "ocdbt",
        "base": f"{'' if is_remote(folder) else 'file://'}{folder}/state/",
    }
    with _naming_damage(folder):
        checksums = json.loads((folder / "progress" / "metadata").read_bytes())["checksums"]

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        with _naming_damage(folder):
            spec = {"driver": "zarr", "kvstore": store | {"path": f"weights.{name}"}}
            array = tensorstore.open(spec, read=True).result()
            part = array[index].read().result()
            whole = part.shape == array.shape
            if whole and checksum(part) != checksums["weights"][name]:
                raise ValueError(f"{name} does not match its checksum")
            return part

    return StoredModel(
        config=T5Config(**manifest["model"]),
        vocabulary=Vocabulary((run / VOCABULARY_FILE).read_bytes()),
        read=read,
        lengths=Lengths(**manifest["lengths"]),
        step=steps[-1],
    )


def checksum(array: Any) -> Any:
    """The wrapping sum of an array's bits, which is the same however the array is sharded."""
    return array.view(np.uint32).sum(dtype=np.uint32)


@contextlib.contextmanager
def _naming_damage(checkpoint: epath.Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        cause = str(error).partition(" [")[0]
        raise UserError(f"{checkpoint} is damaged; name an older checkpoint: {cause}") from None
