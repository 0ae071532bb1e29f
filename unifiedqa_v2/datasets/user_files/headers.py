"""Finds the header of a CSV or TSV file, which may stand under a title."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.csv_files import (
    DELIMITERS,
    FILLER,
    Header,
    cells_of,
    csv_rows,
    records,
)
from unifiedqa_v2.datasets.user_files.paths import Row
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import NumberedLine, error_at
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import SEPARATOR

# A first line with one of these is a header that lacks `question`, not a laid-out row.
_OTHER_HEADINGS = {"source", "text", "targets"}
# In a first line, a cell that is no column's name: a question, a sentence or a number.
_DATA = re.compile(r".*[?？].*|.{41,}|[-0-9.]+", re.DOTALL)
_ABOUT_QUESTIONS = re.compile(r"[^?]{0,10}question[^?]*", re.IGNORECASE)


def opening_of(
    lines: Iterator[NumberedLine], whole: bool = True
) -> tuple[list[NumberedLine], Iterator[NumberedLine]]:
    """The lines that may hold the header, or else one, and all lines. Both start with text."""
    rest = itertools.dropwhile(lambda line: not line[1].strip(), lines)
    opening = list(itertools.islice(rest, limits.LINES_ABOVE_HEADER + 1 if whole else 1))
    return opening, itertools.chain(opening, rest)


def find_header(
    path: str, opening: Sequence[NumberedLine], schema: Schema, *, required: bool
) -> Header | None:
    """The header among a file's opening lines, or None if the file may be laid out instead."""
    joined = _joined(opening)
    filled = [(n, text) for n, lines in joined.items() if (text := "".join(lines)).strip(FILLER)]
    if not required and (not filled or SEPARATOR in filled[0][1]):
        return None
    number, first = (filled or opening)[0]
    # The order matters only to a header of one column, which every delimiter fits.
    delimiters = DELIMITERS if required and not path.endswith(".tsv") else "\t" + DELIMITERS
    widest = max(delimiters, key=lambda each: _least_width(filled[:5], each))
    numbers = tuple(str(n + 1) for n in range(_width(opening, widest)))
    numbered = Header(0, numbers, widest)
    has_names = any(schema.field_of(name) in schema.required for name in cells_of(first, widest))
    if not (schema.missing(numbers) or has_names):
        return numbered
    candidates = [
        Header(start, names, delimiter, schema.header_repeats_in_any_case, len(joined[start]))
        for start, line in filled
        for delimiter in delimiters
        if not schema.missing(names := cells_of(line, delimiter))
        # Words such as "input" and "output" may also be the options of some row.
        if schema.surely_fits(names)
        or ("?" not in line and (start == number or _is_title(first, delimiter)))
    ]
    # One known name is weak evidence: "Questions" may be the title, or a laid-out row's target.
    certain = [h for h in candidates if sum(map(bool, map(schema.field_of, h.names))) > 1]
    likely = [h for h in candidates if required or h.line_number == number or len(h.names) == 1]
    if header := next(iter(certain + likely), None):
        try:
            schema.check_header(header.names)
        except UserError as error:
            raise error_at(path, f"line {header.line_number}", error) from None
        return header
    if not (required or _is_another_header(first, schema) or _least_width(filled[:5], "\t") > 2):
        return None
    names = cells_of(first, widest)
    is_data = any(map(_DATA.fullmatch, names)) and not any(map(_ABOUT_QUESTIONS.fullmatch, names))
    header = numbered if is_data else Header(number, names, widest, lines=len(joined[number]))
    cause = schema.explain_missing(_rows(opening, header) or [dict.fromkeys(header.names, "")])
    raise error_at(path, f"line {number}", cause)


def _joined(opening: Sequence[NumberedLine]) -> dict[int, list[str]]:
    """The lines of each record, by the number of its first. A quoted cell may span several."""

    def length(first: int, delimiter: str) -> int:
        rest = iter(opening[first:])
        with contextlib.suppress(UserError):
            next(records("", rest, delimiter))
            return len(opening) - first - len([*rest])
        return 1

    joined, first = {}, 0
    while first < len(opening):
        number, line = opening[first]
        count = max(length(first, each) for each in DELIMITERS) if line.count('"') % 2 else 1
        joined[number] = [text for _, text in opening[first : first + count]]
        first += count
    return joined


def _is_title(line: str, delimiter: str) -> bool:
    return len(cells_of(line, delimiter)) == 1


def _least_width(lines: Sequence[NumberedLine], delimiter: str) -> int:
    """Of the first line, if another is as wide. A cell's own commas are seldom so regular."""
    first, *others = [len(cells_of(line, delimiter)) for _, line in lines] or [0]
    return min(first, max(others, default=first))


def _width(opening: Sequence[NumberedLine], delimiter: str) -> int:
    with contextlib.suppress(UserError, StopIteration):
        return min(len(next(records("", opening, delimiter))[1]), limits.COLUMNS + 1)
    return 0


def _rows(opening: Sequence[NumberedLine], header: Header) -> list[Row]:
    rows: list[Row] = []
    with contextlib.suppress(UserError):  # The opening may end inside a cell.
        rows.extend(x for _, x in csv_rows("", opening, header) if not isinstance(x, UserError))
    return rows


def _is_another_header(line: str, schema: Schema) -> bool:
    names = cells_of(line, "\t")
    return "?" not in line and any(
        len(name) > 1 and (schema.field_of(name) or name.lower() in _OTHER_HEADINGS)
        for name in names
    )
