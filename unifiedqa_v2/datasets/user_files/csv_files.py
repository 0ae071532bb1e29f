"""CSV and TSV: records, and the rows under a header."""

import functools
import importlib.util
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import NamedTuple

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import Misread, warn_once
from unifiedqa_v2.datasets.user_files.source import NumberedLine, error_at
from unifiedqa_v2.datasets.user_files.values import shown
from unifiedqa_v2.errors import UserError

DELIMITERS = ",\t;|"
# The characters of a row whose cells are all empty.
FILLER = DELIMITERS + ' "\n'
_MAX_HEADER_CHARACTERS = 100_000

# A record's cells, with the number of the line on which it starts.
CsvRecord = tuple[int, list[str]]


class CsvRow(dict[str, str]):
    """A row in which every value is text, so a list is spelled out and a gap is empty."""


class Header(NamedTuple):
    # 0 for a file that has none, whose columns are named by their numbers.
    line_number: int
    names: tuple[str, ...]
    delimiter: str = ","
    repeats_in_any_case: bool = False
    # More than one if a name has a line break in it.
    lines: int = 1


def csv_rows(
    path: str, lines: Iterable[NumberedLine], header: Header
) -> Iterator[tuple[str, CsvRow | UserError]]:
    return named_rows(records(path, _below(path, lines, header), header.delimiter), header)


def named_rows(
    below_header: Iterable[CsvRecord], header: Header
) -> Iterator[tuple[str, CsvRow | UserError]]:
    """Each row that is not empty, or what is wrong with it, with its place."""
    names, any_case = header.names, header.repeats_in_any_case
    repeat = _trimmed(map(str.lower, names) if any_case else names)
    reordered = set(repeat)
    for number, cells in below_header:
        filled = _trimmed(map(str.lower, cells) if any_case else cells)
        # The header comes again where files were joined.
        if not filled or filled == repeat:
            continue
        row: CsvRow | UserError
        if header.line_number and filled[0] in reordered and set(filled) == reordered:
            row = Misread("the header comes again, in another order")
        elif len(cells) < len(names) or len(filled) > len(names):
            row = UserError(
                f"{len(cells)} cells under a header of {len(names)}; a cell that holds"
                f" {header.delimiter!r} or a line break needs double quotes around it"
            )
        else:
            row = CsvRow(zip(names, cells, strict=False))
        yield f"line {number}", row


def records(
    path: str,
    lines: Iterable[NumberedLine],
    delimiter: str = ",",
    *,
    cell_limit: int = limits.LINE_CHARACTERS,
    hand_written: bool = True,
) -> Iterator[CsvRecord]:
    """In a hand-written file, spaces before a cell are dropped and a stray quote is a mistake."""
    csv = _private_csv(cell_limit)
    record: list[NumberedLine] = []

    def remembered() -> Iterator[str]:
        size = 0
        for number, line in lines:
            size = len(line) + (size if record else 0)
            record.append((number, line))
            if size > limits.LINE_CHARACTERS:
                raise csv.Error(f"the row is over {limits.LINE_CHARACTERS:,} characters")
            yield line

    reader = csv.reader(
        remembered(), delimiter=delimiter, skipinitialspace=hand_written, strict=hand_written
    )
    while True:
        record.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            number, line = record[0]
            if delimiter != "\t" or len(record) > 1:
                cause = f'a double quote is unclosed or misplaced ({error}); write one as ""'
                raise error_at(path, f"line {number}", cause.replace("\t", "\\t")) from None
            # Many TSV files have no quoting, and a cell may open with a quoted word.
            cells = line.removesuffix("\n").split("\t")
        if cells:
            yield record[0][0], cells


@functools.cache
def _private_csv(cell_limit: int) -> ModuleType:
    """Our own copy of csv's parser, because `csv.field_size_limit` is the whole program's."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(cell_limit)
    return module


def _below(path: str, lines: Iterable[NumberedLine], header: Header) -> Iterator[NumberedLine]:
    for number, line in lines:
        if number >= header.line_number + header.lines:
            yield number, line
        elif number < header.line_number and (text := line.strip(FILLER)):
            warn_once(f"{path}, line {number}: skipping {shown(text)}, above the header")


def cells_of(line: str, delimiter: str) -> tuple[str, ...]:
    if len(line) > _MAX_HEADER_CHARACTERS:
        return ()
    csv = _private_csv(limits.LINE_CHARACTERS)
    line = line.rstrip("\n").replace("\n", " ")
    return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))


def _trimmed(cells: Iterable[str]) -> tuple[str, ...]:
    """As names, which may be wrapped to fit their columns. Spreadsheets leave empty ones after."""
    stripped = [cell.strip().replace("\n", " ") for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return tuple(stripped)
