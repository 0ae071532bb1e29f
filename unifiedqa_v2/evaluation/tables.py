"""A table of text, and its forms for a terminal, Markdown, LaTeX and CSV. Text stays text."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

# Okabe and Ito's palette, which colour-blind readers can tell apart.
FORMAT_COLOURS = {
    "extractive": "#0072b2",
    "abstractive": "#d55e00",
    "multiple_choice": "#009e73",
    "yes_no": "#cc79a7",
    "mixed": "#808080",
}

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# An underscore inside a word, a bracket that opens no link and a lone > are not markup.
_MARKDOWN = re.compile(r"[\\`*<|&~$@]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|^[#>]|^[-+](?= )")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # After the line break that ends a row, these would be read as its arguments.
    | {"[": "{[}", "*": "{*}"}
)
_WIDEST_TERMINAL = 10_000


class Line(NamedTuple):
    cells: Sequence[str]
    # Colours the line. Empty for a line that sums up others.
    format: str = ""


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    lines: Sequence[Line]
    # The columns after these hold numbers.
    text_columns: int = 1

    def is_numeric(self, column: int) -> bool:
        return column >= self.text_columns

    def without_empty_columns(self) -> Table:
        kept = [n for n in range(len(self.header)) if any(line.cells[n] for line in self.lines)]
        lines = [line._replace(cells=[line.cells[n] for n in kept]) for line in self.lines]
        texts = sum(n < self.text_columns for n in kept)
        return Table(self.title, [self.header[n] for n in kept], lines, texts)


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def show(tables: Iterable[Table], notes: Iterable[str]) -> None:
    """Prints to standard output. No number is cut short to fit a narrow window."""
    console = Console(width=_WIDEST_TERMINAL, highlight=False)
    for table in tables:
        drawn = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for column, name in enumerate(table.header):
            side = "right" if table.is_numeric(column) else "left"
            drawn.add_column(Text(printable(name)), justify=side)  # type: ignore[arg-type]
        for line in table.lines:
            cells = [Text(printable(cell)) for cell in line.cells]
            cells[0].stylize(FORMAT_COLOURS.get(line.format, ""))
            drawn.add_row(*cells, style=None if line.format else "bold")
        console.print(Text(table.title, "bold"), drawn, "", sep="")
    for note in notes:
        console.print(Text(printable(note)))


def markdown(tables: Iterable[Table], notes: Iterable[str]) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(text))

    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    lines = []
    for table in tables:
        rule = ("--:" if table.is_numeric(column) else "---" for column in range(len(table.header)))
        lines += [f"**{escaped(table.title)}**", "", row(table.header), row(rule)]
        lines += [*(row(line.cells) for line in table.lines), ""]
    return "\n".join([*lines, *(f"- {escaped(note)}" for note in notes), ""])


def latex(tables: Iterable[Table], notes: Iterable[str]) -> str:
    """Needs no package. The notes are comments."""

    def row(cells: Iterable[str]) -> str:
        return " & ".join(printable(cell).translate(_LATEX) for cell in cells) + r" \\"

    lines = [f"% {printable(note)}" for note in notes]
    for table in tables:
        columns = "".join("lr"[table.is_numeric(column)] for column in range(len(table.header)))
        title = rf"\multicolumn{{{len(columns)}}}{{l}}{{{table.title.translate(_LATEX)}}} \\"
        lines += ["", rf"\begin{{tabular}}{{{columns}}}", title, r"\hline"]
        lines += [row(table.header), r"\hline"]
        lines += [("" if line.format else "\\hline\n") + row(line.cells) for line in table.lines]
        lines += [r"\hline", r"\end{tabular}"]
    return "\n".join([*lines, ""])


def inert(cell: str | float) -> str | float:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return re.sub(r"^(?=\s*[-+=@])", "'", printable(cell)) if isinstance(cell, str) else cell


def comma_separated(rows: Iterable[Sequence[str | float]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()
