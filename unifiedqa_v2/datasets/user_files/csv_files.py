"""CSV and TSV: records, the header among them, and the rows under it."""

import functools
import importlib.util
import logging
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.columns import field_of
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import NumberedLine, error_at
from unifiedqa_v2.datasets.user_files.values import shown
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import SEPARATOR

_DELIMITERS = ",\t;|"
# The characters of a row whose cells are all empty.
_FILLER = _DELIMITERS + ' "\n'
_MAX_HEADER_CHARACTERS = 100_000
# A first line with one of these is a header that lacks `question`, not a laid-out row.
_OTHER_HEADINGS = {"input", "inputs", "prompt", "source", "text", "output", "response", "targets"}

# A record's cells, with the number of the line on which it starts.
CsvRecord = tuple[int, list[str]]


class CsvRow(dict[str, str]):
    """A row in which every value is text, so a list is spelled out and a gap is empty."""


class Header(NamedTuple):
    line_number: int
    names: tuple[str, ...]
    delimiter: str = ","
    repeats_in_any_case: bool = False


def find_header(
    path: str, opening: Sequence[NumberedLine], schema: Schema, *, required: bool
) -> Header | None:
    """The header among a file's opening lines, or None if the file may be laid out instead."""
    filled = [(number, line) for number, line in opening if line.strip(_FILLER)]
    if not required and (not filled or SEPARATOR in filled[0][1]):
        return None
    # The order matters only to a header of one column, which every delimiter fits.
    delimiters = _DELIMITERS if required else "\t" + _DELIMITERS
    candidates = [
        Header(number, names, delimiter, schema.header_repeats_in_any_case)
        for number, line in filled
        for delimiter in delimiters
        if not schema.missing(names := _names(line, delimiter))
    ]
    number, first = (filled or opening)[0]
    # One known name is weak evidence: "Questions" may be the title, or a laid-out row's target.
    certain = [h for h in candidates if sum(map(bool, map(schema.field_of, h.names))) > 1]
    likely = [h for h in candidates if required or h.line_number == number or len(h.names) == 1]
    if header := next(iter(certain + likely), None):
        try:
            schema.check_header(header.names)
        except UserError as error:
            raise error_at(path, f"line {header.line_number}", error) from None
        return header
    if required or _is_another_header(first):
        missing = min((schema.missing(_names(first, each)) for each in delimiters), key=len)
        cause = f"no column is named {' or '.join(missing)} in {shown(first.strip())}"
        raise error_at(path, f"line {number}", cause)
    return None


def csv_rows(
    path: str, lines: Iterable[NumberedLine], header: Header
) -> Iterator[tuple[str, CsvRow]]:
    return named_rows(path, records(path, _below(path, lines, header), header.delimiter), header)


def named_rows(
    path: str, below_header: Iterable[CsvRecord], header: Header
) -> Iterator[tuple[str, CsvRow]]:
    """Each row that is not empty, with its place."""
    names, any_case = header.names, header.repeats_in_any_case
    repeat = _trimmed(map(str.lower, names) if any_case else names)
    reordered = set(repeat)
    for number, cells in below_header:
        filled = _trimmed(map(str.lower, cells) if any_case else cells)
        # The header comes again where files were joined.
        if not filled or filled == repeat:
            continue
        if filled[0] in reordered and set(filled) == reordered:
            raise error_at(path, f"line {number}", "the header comes again, in another order")
        if len(cells) < len(names) or len(filled) > len(names):
            raise error_at(
                path,
                f"line {number}",
                f"{len(cells)} cells under a header of {len(names)}; a cell that holds"
                f" {header.delimiter!r} or a line break needs double quotes around it",
            )
        yield f"line {number}", CsvRow(zip(names, cells, strict=False))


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
        if number > header.line_number:
            yield number, line
        elif number < header.line_number and (text := line.strip(_FILLER)):
            message = "%s, line %d: skipping %s, above the header"
            logging.getLogger(__name__).warning(message, path, number, shown(text))


def _names(line: str, delimiter: str) -> tuple[str, ...]:
    if len(line) > _MAX_HEADER_CHARACTERS:
        return ()
    csv = _private_csv(limits.LINE_CHARACTERS)
    return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))


def _trimmed(cells: Iterable[str]) -> tuple[str, ...]:
    """Stripped, and without the empty cells that a spreadsheet leaves at the end of a row."""
    stripped = [*map(str.strip, cells)]
    while stripped and not stripped[-1]:
        stripped.pop()
    return tuple(stripped)


def _is_another_header(line: str) -> bool:
    names = _names(line, "\t")
    return "?" not in line and any(
        field_of(name) or name.lower() in _OTHER_HEADINGS for name in names
    )
