"""The flags that describe a run, which `uqa train` and `uqa check` share."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unifiedqa_v2.cli import options

if TYPE_CHECKING:
    from unifiedqa_v2.training.config import TrainConfig


def taking_run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the flags below in place of the command's first parameter, a `TrainConfig`."""
    # `TrainConfig` is not imported until a command runs.
    signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
    shared = signature(_config).parameters
    _, *own = signature(command).parameters.values()

    @functools.wraps(command)
    def with_flags(*arguments: Any, **given: Any) -> None:
        flags = {name: given.pop(name) for name in shared if name in given}
        command(_config(*arguments, **flags), **given)

    parameters = [*shared.values(), *own]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _config(
    data: Annotated[
        list[str] | None, typer.Argument(help="Your own files, or tasks and mixtures.")
    ] = None,
    model: options.Model = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="The run folder.")] = None,
    validation: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Evaluate on this, and hold nothing out. Repeatable."),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Default: a few passes over the data.")] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Packed rows of 512 tokens. Default: to suit the machine.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="Default: to suit the optimiser.")
    ] = None,
    lora_rank: options.LoraRank = None,
    seed: int | None = None,
    save_every: Annotated[int | None, typer.Option(metavar="STEPS")] = None,
    log_every: Annotated[int | None, typer.Option(metavar="STEPS")] = None,
    eval_every: Annotated[
        int | None, typer.Option(metavar="STEPS", help="0: never, and hold nothing out.")
    ] = None,
    without: options.Without = None,
    data_dir: options.DataDir = None,
    column: options.Columns = None,
    index_base: options.IndexBase = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    format: options.QuestionFormat = None,
    template: options.Template = None,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> TrainConfig:
    from unifiedqa_v2.settings.commands import for_training

    flags = options.flags(
        gin_file,
        gin_bindings,
        MIXTURE_OR_TASK_NAME=data,
        INITIAL_CHECKPOINT_PATH=model,
        MODEL_DIR=out,
        VALIDATION_FILES=validation,
        TRAIN_STEPS=steps,
        BATCH_SIZE=batch_size,
        LEARNING_RATE=learning_rate,
        LORA_RANK=lora_rank,
        RANDOM_SEED=seed,
        SAVE_PERIOD=save_every,
        LOG_PERIOD=log_every,
        EVAL_PERIOD=eval_every,
        WITHOUT_TASKS=without,
        DATA_DIR=data_dir,
        COLUMNS=column,
        INDEX_BASE=index_base,
        ENCODING=encoding,
        SKIP_BAD_ROWS=skip_bad_rows,
        QUESTION_FORMAT=format,
        TEMPLATE=template,
    )
    return for_training(flags)
