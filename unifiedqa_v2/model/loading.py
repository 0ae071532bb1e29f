"""Opens a model by any of the names that a user may have for it."""

import functools
import os
import re
from pathlib import Path

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.formats.huggingface.adapters import ADAPTER_CONFIG, open_adapter
from unifiedqa_v2.model.formats.huggingface.config import CONFIG_FILE
from unifiedqa_v2.model.formats.huggingface.opening import (
    finder,
    model_folder,
    open_huggingface,
    open_repository,
)
from unifiedqa_v2.model.formats.run import open_run
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.storage.damage import is_device_fault
from unifiedqa_v2.storage.files import exists, is_remote
from unifiedqa_v2.storage.retries import retrying
from unifiedqa_v2.storage.run_folder import BEST, RunFolder

_SIZES = ("small", "base", "large", "3b", "11b")
# The v2 checkpoints are those of step 250,000, which the paper reports.
RELEASED = {
    **{f"v1-{size}": f"allenai/unifiedqa-t5-{size}" for size in _SIZES},
    **{f"v2-{size}": f"allenai/unifiedqa-v2-t5-{size}-1251000" for size in _SIZES},
}
# The Hub's only T5s whose ids name no owner.
_OWNERLESS = [f"t5-{size}" for size in _SIZES]


def open_model(name: str | os.PathLike[str], *, download: bool = True) -> StoredModel:
    """Opens a run folder or one of its checkpoints, a t5x checkpoint, a Hugging Face folder or
    id, or a short name in `RELEASED`. Without `download`, weights stay on the Hub until read."""
    name = os.fspath(name)
    folder = user_path(name)
    is_there = exists(folder) if is_remote(folder) else folder.exists()
    if (is_there or folder.name == BEST) and (run := RunFolder.containing(folder)):
        return open_run(run, folder, open_model)
    if not is_there:
        return _open_on_the_hub(name, download)
    if is_remote(name) and exists(folder / CONFIG_FILE):
        raise UserError(f"{name}: copy a Hugging Face folder to a local disk to load it")
    if not is_remote(name) and (found := model_folder(Path(folder))):
        return _open_huggingface_folder(name if found == Path(folder) else str(found), found)
    # Imported late, since TensorStore would slow the start of every other format.
    from unifiedqa_v2.model.formats.t5x import find_checkpoint, open_t5x

    if checkpoint := find_checkpoint(folder):
        return open_t5x(checkpoint)
    raise UserError(f"{name} is not a run folder, a Hugging Face folder or a t5x checkpoint")


def _open_on_the_hub(name: str, download: bool) -> StoredModel:
    repository = RELEASED.get(name, name)
    if not (re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository) or repository in _OWNERLESS):
        hint = "" if "/" in name else f", and the short names are {', '.join(RELEASED)}"
        raise UserError(f"no model at {name}: there is no such folder{hint}")
    fetch = functools.partial(hub.fetch, repository)
    if not hub.cached(repository, ADAPTER_CONFIG) or hub.cached(repository, CONFIG_FILE):
        if os.path.isdir(os.path.dirname(name)):
            hub.check_without_waiting(repository, CONFIG_FILE)
        if fetch(CONFIG_FILE):
            return open_repository(repository, download=download)
    if not fetch(ADAPTER_CONFIG):
        raise UserError(
            f"no model at {name}: there is no such folder, and Hugging Face has no {CONFIG_FILE} "
            f"for {repository}"
        )
    return open_adapter(repository, fetch, _open_base)


def _open_huggingface_folder(name: str, folder: Path) -> StoredModel:
    find = finder(folder)
    if find(ADAPTER_CONFIG):
        return open_adapter(name, find, _open_base)
    return retrying(
        lambda: open_huggingface(name, at_hand=find, fetch=find),
        f"{name} cannot be read",
        is_device_fault,
    )


def _open_base(name: str) -> StoredModel:
    if os.path.isfile(os.path.join(name, ADAPTER_CONFIG)):
        raise UserError(f"{name} is named as an adapter's base, but is an adapter itself")
    return open_model(name)
