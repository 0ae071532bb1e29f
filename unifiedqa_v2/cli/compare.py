"""`uqa compare`."""

import enum
import logging
from typing import Annotated

import typer

from unifiedqa_v2.errors import UserError

# Typer has no flag of many values, so this one is left among the folders, where it parts the sides.
_WITH = "--with"
SETTINGS = {"ignore_unknown_options": True}

_log = logging.getLogger(__name__)


class TableFormat(enum.StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"


class Over(enum.StrEnum):
    SEEDS = "seeds"
    SIZES = "sizes"


def compare(
    folders: Annotated[
        list[str],
        typer.Argument(
            metavar="FIRST... [--with] SECOND...",
            help="The --out of each evaluation, the baseline's first. "
            "With more than two, --with parts the sides.",
        ),
    ],
    names: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="FIRST SECOND", help="What to call them. Default: their folders."),
    ] = None,
    over: Annotated[
        Over | None,
        typer.Option(
            help="Take a side's evaluations as seeds, or pair them in order as sizes. "
            "Default: go by the sizes that they record."
        ),
    ] = None,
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
    """The paper's Table 1, with paired intervals. A side may have several seeds and sizes.

    Example: uqa compare scores/v1 scores/v2 --out scores/v2-against-v1

    Example: uqa compare v1-small v1-base --with v2-small v2-base
    """
    first, second = _sides(folders)

    from unifiedqa_v2.evaluation import comparison, report, results, summaries, table_1, tables
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.storage import outputs

    folder = user_path(out) if out else None
    if folder and results.has_results(folder):
        raise UserError(f"{out} holds an evaluation, whose report would be lost: choose another")
    compared = comparison.compare(first, second, names, over=over, paper=paper)
    groups = compared.groups()
    text = summaries.comparison_tables(compared, groups), [*summaries.comparison_notes(compared)]
    files = {
        TableFormat.MARKDOWN: ("table.md", tables.markdown(*text)),
        TableFormat.LATEX: ("table.tex", tables.latex(*text)),
        TableFormat.CSV: ("table.csv", tables.comma_separated(table_1.csv_rows(compared))),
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


def _sides(folders: list[str]) -> tuple[list[str], list[str]]:
    usage = f"name two evaluations, or several as in `uqa compare A1 A2 {_WITH} B1 B2`"
    if unknown := [word for word in folders if word.startswith("-") and word != _WITH]:
        raise UserError(f"there is no flag {unknown[0]}; {usage}")
    if _WITH not in folders and len(folders) == 2:
        return folders[:1], folders[1:]
    if folders.count(_WITH) != 1 or _WITH in (folders[0], folders[-1]):
        raise UserError(usage)
    place = folders.index(_WITH)
    return folders[:place], folders[place + 1 :]
