"""Opens a model by any of the names that a user may have for it."""

import os
import re
from pathlib import Path

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.formats.huggingface import CONFIG_FILE, open_huggingface
from unifiedqa_v2.model.formats.run import open_run, run_folder
from unifiedqa_v2.model.formats.stored import StoredModel

_SIZES = ("small", "base", "large", "3b", "11b")
# The v2 checkpoints are those of step 250,000, which the paper reports.
RELEASED = {
    **{f"v1-{size}": f"allenai/unifiedqa-t5-{size}" for size in _SIZES},
    **{f"v2-{size}": f"allenai/unifiedqa-v2-t5-{size}-1251000" for size in _SIZES},
}


def open_model(name: str | os.PathLike[str]) -> StoredModel:
    """Opens a run folder or one of its checkpoints, a t5x checkpoint, a Hugging Face folder or
    id, or a short name in `RELEASED`."""
    name = os.fspath(name)
    folder = user_path(name)
    if not folder.exists():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
            raise UserError(f"no model at {name}: there is no such folder")
        repository = RELEASED.get(name, name)
        return open_huggingface(repository, lambda filename: hub.fetch(repository, filename))
    if run := run_folder(folder):
        return open_run(run, folder)
    if (folder / CONFIG_FILE).exists():
        if "://" in name:
            raise UserError(f"{name}: copy a Hugging Face folder to a local disk to load it")
        return open_huggingface(
            name, lambda filename: path if (path := Path(folder, filename)).exists() else None
        )
    # Imported late, since TensorStore would slow the start of every other format.
    from unifiedqa_v2.model.formats.t5x import find_checkpoint, open_t5x

    if checkpoint := find_checkpoint(folder):
        return open_t5x(checkpoint)
    raise UserError(f"{name} is not a run folder, a Hugging Face folder or a t5x checkpoint")
