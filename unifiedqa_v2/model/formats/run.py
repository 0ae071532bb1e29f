"""Our own run folders, as a source of weights."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable

import numpy as np
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.formats.stored import Adapter, StoredModel
from unifiedqa_v2.model.lora import Lora, adapter_names
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.files import is_remote
from unifiedqa_v2.storage.run_folder import MANIFEST_FILE, STATE, RunFolder, checksum

OpenModel = Callable[[str], StoredModel]
_TRY_OLDER = "; name an older checkpoint"


class SavedWeights:
    """Those of `RUN/checkpoints/STEP`, or of the newest checkpoint of `RUN`."""

    def __init__(self, run: RunFolder, path: epath.Path) -> None:
        self.step = run.step_at(path)
        self.folder = run.checkpoint(self.step)
        self.checksums: dict[str, int] = reading(
            self.folder, lambda: dict(run.progress(self.step)["checksums"]["weights"]), _TRY_OLDER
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


def describe_base(base: StoredModel) -> dict[str, str]:
    """For the manifest of a run that stores only adapters."""
    checksums = json.dumps(dict(base.identifying_checksums()), sort_keys=True)
    return {"name": base.lasting_name, "weights": hashlib.sha256(checksums.encode()).hexdigest()}


def open_base(run: RunFolder, open_model: OpenModel) -> StoredModel:
    """The model that a run's adapters were trained on, and no other."""
    manifest = run.path / MANIFEST_FILE
    name, weights = reading(
        manifest, lambda: [run.manifest()["base"][x] for x in ("name", "weights")]
    )
    remedy = f'put it back, or give its new place as the name of "base" in {manifest}'
    try:
        base = open_model(name)
    except UserError as error:
        raise UserError(f"{run} holds adapters for {name}: {error}; {remedy}") from None
    if describe_base(base)["weights"] != weights:
        raise UserError(f"{run} holds adapters for {name}, whose weights have changed; {remedy}")
    return base


def open_run(run: RunFolder, path: epath.Path, open_model: OpenModel) -> StoredModel:
    manifest = run.manifest()
    if (kind := manifest["kind"]) != "t5":
        raise UserError(f"{run} holds a {kind} model, which only `uqa relations` uses")
    config, lengths = reading(
        run.path / MANIFEST_FILE,
        lambda: (T5Config(**manifest["model"]), Lengths(**manifest["lengths"])),
    )
    file = run.path / VOCABULARY_FILE
    if (vocabulary := Vocabulary.read(file)).fingerprint != manifest.get("vocabulary"):
        raise UserError(f"{file} is not the vocabulary that the run trained with")
    weights = SavedWeights(run, path)
    if manifest.get("lora"):
        lora = reading(run.path / MANIFEST_FILE, lambda: Lora(**manifest["lora"]))
        model = _adapter(lora, weights, open_base(run, open_model)).merged()
    else:
        model = StoredModel(
            config=config, vocabulary=vocabulary, read=weights.read, checksums=weights.checksums
        )
    return dataclasses.replace(
        model,
        source=str(weights.folder),
        vocabulary=vocabulary,
        template=manifest["template"],
        lengths=lengths,
        step=weights.step,
    )


def _adapter(lora: Lora, weights: SavedWeights, base: StoredModel) -> Adapter:
    @functools.cache
    def read(kernel: str) -> tuple[np.ndarray, np.ndarray]:
        down, up = map(weights.read, adapter_names(kernel))
        return down, up

    scales = dict.fromkeys(lora.kernels(base.config), lora.scale)
    return Adapter(base=base, rank=lora.rank, scales=scales, read=read)
