"""Excel workbooks, each sheet read as the CSV file that Excel would save."""

import csv
import datetime
import io
import itertools
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import warn_once
from unifiedqa_v2.datasets.user_files.csv_files import csv_rows
from unifiedqa_v2.datasets.user_files.headers import find_header, opening_of
from unifiedqa_v2.datasets.user_files.nesting import chosen_parts
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import Content, NumberedLine, PlacedRow, most_unpacked
from unifiedqa_v2.datasets.user_files.values import shown
from unifiedqa_v2.errors import UserError


def workbook_rows(path: str, content: Content, schema: Schema) -> Iterator[PlacedRow]:
    """The rows of every sheet that has a header."""
    book, tables, refusals = _open(path, content), {}, {}
    for sheet in book.worksheets:
        where = f"{path}, sheet {shown(sheet.title)}"
        opening, lines = opening_of(_lines(where, sheet))
        try:
            if opening and sheet.sheet_state == "visible":
                header = find_header(where, opening, schema, required=True)
                assert header
                tables[sheet.title] = csv_rows(where, lines, header)
        except UserError as error:
            refusals[sheet.title] = error
    try:
        titles = chosen_parts([*tables, *refusals], schema)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    for title in titles:
        if title in refusals and tables.keys().isdisjoint(titles):
            raise refusals[title]
        if title in refusals:
            warn_once(f"Skipping {refusals[title]}")
        for place, row in tables.get(title, ()):
            yield f"sheet {shown(title)}, {place.replace('line', 'row')}", row


def _open(path: str, content: Content) -> Any:
    most = min(most_unpacked(content.file), limits.WORKBOOK_BYTES)
    try:
        # zipfile reads no more of a member than its declared size.
        size = sum(member.file_size for member in zipfile.ZipFile(content.file).infolist())
        limits.check("the unpacked workbook", size, most, "bytes")
        return openpyxl.load_workbook(content.file, read_only=True, data_only=True)
    # The library passes on whatever its zip and XML parsers raise.
    except Exception as error:
        raise _unreadable(path, error) from None


def _lines(where: str, sheet: Any) -> Iterator[NumberedLine]:
    sheet.reset_dimensions()  # Many writers record them wrongly.
    width, line = 0, io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="\n")
    try:
        rows = itertools.islice(sheet.iter_rows(values_only=True), limits.SHEET_ROWS)
        for number, row in enumerate(rows, 1):
            cells = [*map(_text, row)]
            if any(cells):
                width = max(width, len(cells))
                writer.writerow(cells + [""] * (width - len(cells)))
                yield number, line.getvalue()
                line.seek(0)
                line.truncate()
    except Exception as error:
        raise _unreadable(where, error) from None


def _text(cell: object) -> str:
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel shows 15 digits: 0.3, not 0.30000000000000004.
    if isinstance(cell, str):
        return openpyxl.utils.escape.unescape(cell).replace("\r\n", "\n").replace("\r", "\n")
    return "" if cell is None else str(cell).upper() if isinstance(cell, bool) else str(cell)


def _unreadable(where: str, error: Exception) -> UserError:
    cause = " ".join(str(error).split())
    return UserError(f"{where}: not a readable .xlsx file: {cause}")
