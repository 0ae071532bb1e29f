"""Turns our gin settings into the values that t5x takes. Only the files in gin/t5x/ call these."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import seqio
from etils import epath

from unifiedqa_v2 import tasks
from unifiedqa_v2.datasets import cards
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.formats import t5x
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE
from unifiedqa_v2.storage import files


def absolute(path: str) -> str:
    """Orbax refuses a relative path, and t5x finds that out only when it first saves."""
    return os.fspath(files.absolute(user_path(path)))


def checkpoint(name: str | None, public: Mapping[str, str]) -> str | tuple[()]:
    """The path to restore from. t5x takes an empty sequence to mean random weights."""
    if name is None:
        return ()
    if name in public:
        return public[name]
    path = epath.Path(absolute(name))
    # Not looked for, since a run that resumes needs its first checkpoint no more.
    found = path if t5x.CHECKPOINT_NAME.fullmatch(path.name) else t5x.find_checkpoint(path)
    if found is None:
        raise UserError(f"{name} holds no t5x checkpoint; make one with `uqa export --format t5x`")
    return os.fspath(found)


def vocabulary(path: str | None, folders: Sequence[str | None]) -> seqio.Vocabulary:
    """The tasks' vocabulary: the file at `path`, or the first one in `folders`, or else T5's."""
    found = (t5x.find_vocabulary(epath.Path(absolute(folder))) for folder in folders if folder)
    if chosen := path or next(filter(None, found), None):
        os.environ["UQA_VOCABULARY"] = os.fspath(chosen)
    return tasks.DEFAULT_VOCABULARY


def task_name(
    name: str, without: Sequence[str] | str, temperature: float | None, data_dir: str | None
) -> str:
    """The seqio name of a task or a mixture, with its data read from `data_dir`."""
    if not isinstance(name, str):
        raise UserError(f"under t5x, MIXTURE_OR_TASK_NAME is one task or mixture, not {name!r}")
    if data_dir:
        os.environ["UQA_DATA_DIR"] = data_dir
    if not without and temperature is None:
        return tasks.PREFIX + name if name in cards.catalogue() else name
    adjusted = f"{name}_adjusted"
    if adjusted not in seqio.MixtureRegistry.names():
        patterns = [without] if isinstance(without, str) else without
        tasks.add_mixture(adjusted, name, without=patterns, temperature=temperature)
    return adjusted


def steps_to_save(kept_steps: Sequence[int]) -> list[int]:
    """Ends with a step that never comes: t5x saves the last on its list twice, and then fails."""
    return [*sorted(kept_steps), sys.maxsize]


def keep_period(kept_steps: Sequence[int]) -> int | None:
    """t5x can spare the multiples of a period from deletion, but not a list of steps."""
    return math.gcd(*kept_steps) or None


def describe_run(model_dir: str, summary_writer: Any, step: int, *, config_fn: Callable) -> None:
    """Saves the vocabulary beside t5x's copy of the config, so that the run loads from there."""
    config_fn(model_dir, summary_writer, step)
    if jax.process_index() == 0:
        source = epath.Path(tasks.DEFAULT_VOCABULARY.sentencepiece_model_file)
        files.write_whole(epath.Path(model_dir) / VOCABULARY_FILE, source.read_bytes())
