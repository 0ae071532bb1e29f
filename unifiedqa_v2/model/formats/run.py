"""Our own run folders, as a source of weights."""

import numpy as np
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.files import is_remote
from unifiedqa_v2.storage.run_folder import MANIFEST_FILE, STATE, RunFolder, checksum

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


def open_run(run: RunFolder, path: epath.Path) -> StoredModel:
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
    return StoredModel(
        source=str(weights.folder),
        config=config,
        vocabulary=vocabulary,
        template=manifest["template"],
        read=weights.read,
        checksums=weights.checksums,
        lengths=lengths,
        step=weights.step,
    )
