"""`uqa train`."""

from typing import Annotated

import typer

from unifiedqa_v2.cli import options


def train(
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
    seed: int | None = None,
    save_every: Annotated[int | None, typer.Option(metavar="STEPS")] = None,
    log_every: Annotated[int | None, typer.Option(metavar="STEPS")] = None,
    eval_every: Annotated[
        int | None, typer.Option(metavar="STEPS", help="0: never, and hold nothing out.")
    ] = None,
    without: options.Without = None,
    data_dir: options.DataDir = None,
    index_base: options.IndexBase = None,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Fine-tune on your own files, or run a gin recipe. The same command again resumes.

    Example: uqa train my.csv --model v2-small --out runs/mine

    Example: uqa train --gin_file=models/base.gin --gin_file=recipes/unifiedqa_v2.gin --out runs/v2
    """
    from unifiedqa_v2.settings.commands import for_training
    from unifiedqa_v2.training import loop
    from unifiedqa_v2.training.t5_job import T5Job

    flags = options.flags(
        gin_file,
        gin_bindings,
        MIXTURE_OR_TASK_NAME=data,
        INITIAL_CHECKPOINT_PATH=model,
        MODEL_DIR=out,
        VALIDATION_FILES=validation,
        TRAIN_STEPS=steps,
        BATCH_SIZE=batch_size,
        RANDOM_SEED=seed,
        SAVE_PERIOD=save_every,
        LOG_PERIOD=log_every,
        EVAL_PERIOD=eval_every,
        WITHOUT_TASKS=without,
        DATA_DIR=data_dir,
        INDEX_BASE=index_base,
    )
    config = for_training(flags)
    loop.train(lambda: T5Job(config), config.schedule)
