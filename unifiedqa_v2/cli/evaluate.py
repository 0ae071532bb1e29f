"""`uqa evaluate` and `uqa compare`."""

import enum
import logging
import signal
from typing import Annotated

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.errors import Interrupted, UserError

_log = logging.getLogger(__name__)


class TableFormat(enum.StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"


def evaluate(
    data: Annotated[
        list[str] | None, typer.Argument(help="Tasks, mixtures or your own files.")
    ] = None,
    model: options.Model = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="For results, predictions and the report.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="train, validation or test. Default: each task's own.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="A fixed random sample of each task.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace results of another model or other data.")
    ] = False,
    without: options.Without = None,
    data_dir: options.DataDir = None,
    index_base: options.IndexBase = None,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Score one checkpoint, and write a report. The same command again resumes.

    Example: uqa evaluate --model v2-small --out scores/v2 unifiedqa_out_of_domain my.csv
    """
    from unifiedqa_v2 import configuration
    from unifiedqa_v2.datasets.sources import Selection
    from unifiedqa_v2.evaluation import summaries, tables
    from unifiedqa_v2.evaluation.evaluate import EvalConfig, evaluate
    from unifiedqa_v2.model.layout import Overrides

    macros = {
        "MIXTURE_OR_TASK_NAME": data or None,
        "CHECKPOINT_PATH": model,
        "EVAL_OUTPUT_DIR": out,
        "EVAL_SPLIT": split,
        "EVAL_LIMIT": limit,
        "WITHOUT_TASKS": without or None,
        "DATA_DIR": data_dir,
        "INDEX_BASE": index_base,
    }
    # What a gin file leaves out of its own mixture does not apply to the tasks named here.
    bindings = [*(["WITHOUT_TASKS=()"] if data else []), *(gin_bindings or ())]
    classes = [EvalConfig, *(_training_classes() if gin_file else ())]
    configuration.parse("runs/eval.gin", gin_file or (), bindings, macros, classes)
    if not configuration.macro("EVAL_OUTPUT_DIR"):
        raise UserError("name a folder for the results with --out")
    config = configuration.build(
        EvalConfig,
        model=configuration.model_name(),
        lengths=configuration.lengths(),
        overrides=configuration.build(Overrides),
        data=configuration.build(Selection),
        overwrite=overwrite,
    )
    try:
        results = evaluate(config)
    except KeyboardInterrupt:
        raise Interrupted("stopped; the same command resumes", signal.SIGINT) from None
    if results:
        tables.show(summaries.score_tables(results), summaries.score_notes(results))
        _log.info("Wrote results.json, predictions and report.html in %s", config.output_dir)


def _training_classes() -> list[type]:
    """What a run's config.gin binds. Those settings are read, and have no effect here."""
    from unifiedqa_v2.training import config

    return [config.TrainConfig, config.Schedule, config.Hyperparameters]


def compare(
    first: Annotated[str, typer.Argument(help="The --out of the baseline's evaluation.")],
    second: Annotated[str, typer.Argument(help="The --out of the other.")],
    names: Annotated[
        tuple[str, str], typer.Option(metavar="FIRST SECOND", help="What the table calls them.")
    ] = ("v1", "v2"),
    format: Annotated[
        TableFormat, typer.Option(help="For standard output.")
    ] = TableFormat.TERMINAL,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="For report.html, table.md, table.tex and table.csv."),
    ] = None,
    paper: Annotated[
        bool, typer.Option("--paper", help="Use the authors' scorers where they differ.")
    ] = False,
) -> None:
    """The paper's Table 1 for two evaluations, with paired intervals.

    Example: uqa compare scores/v1 scores/v2 --out scores/v2-against-v1
    """
    from unifiedqa_v2.evaluation import comparison, report, results, summaries, tables
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.storage import outputs

    folder = user_path(out) if out else None
    if folder and (folder / results.RESULTS_FILE).exists():
        raise UserError(f"{out} holds an evaluation, whose report would be lost: choose another")
    compared = comparison.compare(first, second, names, paper=paper)
    groups = compared.groups()
    text = summaries.comparison_tables(compared, groups), [*summaries.comparison_notes(compared)]
    files = {
        TableFormat.MARKDOWN: ("table.md", tables.markdown(*text)),
        TableFormat.LATEX: ("table.tex", tables.latex(*text)),
        TableFormat.CSV: (
            "table.csv",
            tables.comma_separated(summaries.comparison_rows(compared, groups)),
        ),
    }
    if folder:
        contents = {name: content.encode() for name, content in files.values()}
        contents[results.REPORT_FILE] = report.comparison_page(compared, groups)
        outputs.write_unless_edited(folder, contents, "uqa compare")
        _log.info("Wrote report.html, table.md, table.tex and table.csv in %s", out)
    if format == TableFormat.TERMINAL:
        tables.show(*text)
    else:
        print(files[format][1], end="")
    if format == TableFormat.CSV:
        _log.info("%s", "\n".join(map(tables.printable, text[1])))
