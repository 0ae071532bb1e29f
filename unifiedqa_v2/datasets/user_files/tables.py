"""CSV and TSV files with a header, as spreadsheets and people write them."""

import csv
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.columns import count_known, field_of, find_columns
from unifiedqa_v2.datasets.user_files.source import Line, PlacedRow, error_at
from unifiedqa_v2.datasets.user_files.values import shown
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.encoding import SEPARATOR

_DELIMITERS = ",\t;|"
# All that an empty row is made of.
_FILLER = _DELIMITERS + ' "\n'
_MAX_HEADER_CHARACTERS = 100_000
# With the known names, these tell a header that lacks `question` from a laid-out row.
_OTHER_HEADINGS = {"input", "inputs", "prompt", "source", "text", "output", "response", "targets"}


@dataclasses.dataclass(frozen=True)
class Header:
    line_number: int
    delimiter: str
    names: tuple[str, ...]


def find_header(path: str, opening: Sequence[Line], *, required: bool) -> Header | None:
    """The header among a file's opening lines. None means that the file is laid out."""
    filled = [(number, line) for number, line in opening if line.strip(_FILLER)]
    if not filled or (SEPARATOR in filled[0][1] and not required):
        return None
    # The order matters only to a header of one column, which every delimiter fits.
    delimiters = _DELIMITERS if required else "\t" + _DELIMITERS
    candidates = [
        Header(number, delimiter, names)
        for number, line in filled
        for delimiter in delimiters
        if "question" in map(field_of, names := _names(line, delimiter))
    ]
    # One known name is weak evidence: "Questions" may be the title, or a laid-out row's target.
    for header in candidates:
        if count_known(header.names) > 1:
            return header
    for header in candidates:
        if required or header.line_number == filled[0][0] or len(header.names) == 1:
            return header
    number, first = filled[0]
    if required or _is_another_header(first):
        found = shown(first.strip())
        raise error_at(path, f"line {number}", f"no column is named question in {found}")
    return None


def table_rows(path: str, lines: Iterable[Line], header: Header) -> Iterator[PlacedRow]:
    names, distinct_names = header.names, set(header.names)
    try:
        find_columns(names)
    except UserError as error:
        raise error_at(path, f"line {header.line_number}", error) from None
    for number, cells in records(path, _below(path, lines, header), header.delimiter):
        filled = _trimmed(cells)
        # The header comes again where files were joined.
        if not filled or filled == names:
            continue
        if set(filled) == distinct_names:
            raise error_at(path, f"line {number}", "the header comes again, in another order")
        if len(cells) < len(names) or len(filled) > len(names):
            raise error_at(
                path,
                f"line {number}",
                f"{len(cells)} cells under a header of {len(names)}; a cell that holds"
                f" {header.delimiter!r} or a line break needs double quotes around it",
            )
        yield f"line {number}", dict(zip(names, cells, strict=False))


def _below(path: str, lines: Iterable[Line], header: Header) -> Iterator[Line]:
    for number, line in lines:
        if number > header.line_number:
            yield number, line
        elif number < header.line_number and (text := line.strip(_FILLER)):
            message = "%s, line %d: skipping %s, above the header"
            logging.getLogger(__name__).warning(message, path, number, shown(text))


def records(path: str, lines: Iterable[Line], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the line on which it starts."""
    record: list[Line] = []

    def remembered() -> Iterator[str]:
        size = 0
        for number, line in lines:
            size = len(line) + (size if record else 0)
            record.append((number, line))
            if size > limits.LINE_CHARACTERS:
                raise csv.Error(f"the row is over {limits.LINE_CHARACTERS:,} characters")
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    reader = csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True, strict=True)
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
        yield record[0][0], cells


def _names(line: str, delimiter: str) -> tuple[str, ...]:
    if len(line) > _MAX_HEADER_CHARACTERS:
        return ()
    return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))


def _trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    """Stripped, and without the empty cells that a spreadsheet leaves at the end of a row."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return tuple(stripped)


def _is_another_header(line: str) -> bool:
    names = _names(line, "\t")
    return "?" not in line and any(
        field_of(name) or name.lower() in _OTHER_HEADINGS for name in names
    )
