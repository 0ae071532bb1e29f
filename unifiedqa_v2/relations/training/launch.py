"""Hands the right job to the one training loop."""

from collections.abc import Mapping, Sequence

from unifiedqa_v2 import configuration
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.relations.training.config import READERS, read_config
from unifiedqa_v2.relations.training.job import ReaderJob
from unifiedqa_v2.training import config as t5_config
from unifiedqa_v2.training import loop
from unifiedqa_v2.training.t5_job import T5Job


def train(
    model: str | None, files: Sequence[str], bindings: Sequence[str], macros: Mapping[str, object]
) -> None:
    """`model` is a reader, a UnifiedQA model, or None where the gin files describe a reader."""
    if model is None or model in READERS:
        train_reader(model, files, bindings, macros)
        return
    if macros.get("GLOVE_PATH"):
        raise UserError(f"--glove is for {', '.join(READERS)}, and not for {model}")
    macros = {**macros, "INITIAL_CHECKPOINT_PATH": model}
    config = t5_config.read_config(["relations/unifiedqa.gin", *files], bindings, macros)
    loop.train(T5Job(config), config.schedule, configuration.operative_config())


def train_reader(
    model: str | None, files: Sequence[str], bindings: Sequence[str], macros: Mapping[str, object]
) -> ReaderJob:
    own = [f"relations/{model}.gin"] if model else []
    job = ReaderJob(read_config([*own, *files], bindings, macros))
    loop.train(job, job.config.schedule, configuration.operative_config())
    return job
