"""`uqa evaluate`."""

import enum
import logging
from typing import Annotated

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.cli.interruption import resumable

_log = logging.getLogger(__name__)


class Way(enum.StrEnum):
    PAPER = "paper"
    ANSWER = "answer"


def evaluate(
    data: Annotated[
        list[str] | None, typer.Argument(help="Tasks, mixtures, seqio tasks or your own files.")
    ] = None,
    model: options.Model = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="For results, predictions and the report.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="train, validation or test. Default: each task's own.")
    ] = None,
    limit: options.Limit = None,
    scored_as: Annotated[
        Way | None,
        typer.Option(
            "--as",
            help="Score raw text as the paper does, or what `uqa answer` returns. "
            "Default: the first for tasks, and the second for files.",
        ),
    ] = None,
    min_score: options.MinScore = None,
    overwrite: options.Overwrite = False,
    without: options.Without = None,
    data_dir: options.DataDir = None,
    column: options.Columns = None,
    index_base: options.IndexBase = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    format: options.QuestionFormat = None,
    template: options.Template = None,
    quantize: options.Quantize = None,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Score one checkpoint, and write a report. The same command again resumes.

    Example: uqa evaluate --model v2-small --out scores/v2 unifiedqa_out_of_domain my.csv
    """
    from unifiedqa_v2.evaluation import summaries, tables
    from unifiedqa_v2.evaluation.evaluate import evaluate_t5
    from unifiedqa_v2.settings.commands import for_evaluation

    flags = options.flags(
        gin_file,
        gin_bindings,
        MIXTURE_OR_TASK_NAME=data,
        CHECKPOINT_PATH=model,
        EVAL_OUTPUT_DIR=out,
        EVAL_SPLIT=split,
        EVAL_LIMIT=limit,
        WITHOUT_TASKS=without,
        DATA_DIR=data_dir,
        COLUMNS=column,
        INDEX_BASE=index_base,
        ENCODING=encoding,
        SKIP_BAD_ROWS=skip_bad_rows,
        QUESTION_FORMAT=format,
        TEMPLATE=template,
        QUANTIZE=quantize,
        EVAL_AS=scored_as and scored_as.value,
        MIN_SCORE=min_score,
    )
    config = for_evaluation(flags, overwrite=overwrite)
    with resumable():
        results = evaluate_t5(config)
    if results:
        tables.show(summaries.score_tables(results), summaries.score_notes(results))
        _log.info("Wrote results.json, predictions and report.html in %s", config.output_dir)
