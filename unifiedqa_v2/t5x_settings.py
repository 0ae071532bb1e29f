"""Turns our gin settings into the values that t5x takes. Only the files in gin/t5x/ call these."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import jax
import jax.numpy as jnp
import seqio
from etils import epath

from unifiedqa_v2 import tasks
from unifiedqa_v2.datasets import cards
from unifiedqa_v2.datasets.mixtures import Mixing
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.formats import t5x
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE
from unifiedqa_v2.storage import files
from unifiedqa_v2.training.hyperparameters import ADAFACTOR_RATE, learning_rates

# What t5x cannot do, with the values that ask for nothing. Gin itself would ignore them.
_NOT_FOR_ANY_COMMAND: dict[str, tuple[object, ...]] = {
    "TEMPLATE": ("unifiedqa",),
    "FSDP_PARALLELISM": (1,),
    "ATTENTION": ("plain",),
    "SKIP_BAD_ROWS": (False,),
    **dict.fromkeys(["COLUMNS", "INDEX_BASE", "QUESTION_FORMAT", "ENCODING"], ()),
}
NOT_FOR_TRAINING = _NOT_FOR_ANY_COMMAND | {
    "OPTIMIZER": ("adafactor",),
    **dict.fromkeys(["WEIGHT_AVERAGING", "STALL_SECONDS"], (0,)),
    **dict.fromkeys(["SHUFFLE_OPTIONS", "FALL_BACK_TO_BEST", "REMAT", "SCAN_LAYERS"], (False,)),
    **dict.fromkeys(["LORA_RANK", "LORA_ALPHA", "LORA_TARGETS", "EVIDENCE_LENGTH"], ()),
    **dict.fromkeys(["EARLY_STOPPING", "VALIDATION_FILES", "PROFILE_STEPS"], ()),
}
NOT_FOR_ANSWERING = _NOT_FOR_ANY_COMMAND | {
    "MIN_SCORE": (0,),
    "EVAL_AS": ("paper",),
    **dict.fromkeys(["QUANTIZE", "KEEP_COLUMNS", "EVAL_LIMIT"], ()),
}


def refuse_unsupported(training: bool) -> None:
    for macro, harmless in (NOT_FOR_TRAINING if training else NOT_FOR_ANSWERING).items():
        try:
            value = gin.query_parameter(f"%{macro}")
        except ValueError:  # It is not set.
            continue
        if value not in (None, (), [], *harmless):
            raise UserError(f"t5x cannot do {macro} = {value!r}; leave it out, or use `uqa`")


def schedule(
    rate: float | Callable | None, warmup_steps: int, decay: str, steps: int
) -> Callable[[jax.Array], jax.Array]:
    rates = learning_rates(ADAFACTOR_RATE if rate is None else rate, warmup_steps, decay, steps)
    return lambda step: jnp.asarray(rates(step), jnp.float32)


def weight_decay_exponent(weight_decay: float) -> int | None:
    """t5x multiplies the decay by this power of the learning rate, but then takes 0 for 1."""
    return 1 if weight_decay else None


def absolute(path: str) -> str:
    """Orbax refuses a relative path, and t5x finds that out only when it first saves."""
    return os.fspath(files.absolute(user_path(path)))


def checkpoint(
    name: str | None, public: Mapping[str, str], checked: None = None
) -> str | tuple[()]:
    """The path to restore from. t5x takes an empty sequence to mean random weights.

    Every command asks for it first, so gin calls `refuse_unsupported` for `checked`.
    """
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
    name: str,
    without: Sequence[str] | str,
    temperature: float | None,
    data_dir: str | None,
    cap: int | None = None,
    rates: Mapping[str, float] | None = None,
) -> str:
    """The seqio name of a task or a mixture, with its data read from `data_dir`."""
    if not isinstance(name, str):
        raise UserError(f"under t5x, MIXTURE_OR_TASK_NAME is one task or mixture, not {name!r}")
    if data_dir:
        os.environ["UQA_DATA_DIR"] = data_dir
    if not (without or Mixing(temperature, cap, rates).is_set):
        return tasks.PREFIX + name if name in cards.catalogue() else name
    adjusted = f"{name}_adjusted"
    if adjusted not in seqio.MixtureRegistry.names():
        patterns = [without] if isinstance(without, str) else without
        tasks.add_mixture(
            adjusted, name, without=patterns, temperature=temperature, cap=cap, rates=rates
        )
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
