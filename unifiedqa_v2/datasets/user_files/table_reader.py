"""The one reader of rows with named columns: JSON Lines, JSON, CSV, TSV and Parquet."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.csv_files import csv_rows, find_header
from unifiedqa_v2.datasets.user_files.json_files import json_rows
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import NumberedLine, PlacedRow, error_at, read_lines
from unifiedqa_v2.errors import UserError

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_ARCHIVES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_PARQUET = (".parquet", ".pq")
# Under any other suffix, the first character decides.
_IS_JSON = {".json": True, ".jsonl": True, ".ndjson": True, ".csv": False, ".tsv": False}

_Item = TypeVar("_Item")


def read_table(
    path: str,
    schema: Schema,
    parse: Callable[[Mapping[str, object], int], _Item],
    without_header: Callable[[str, Iterable[NumberedLine]], Iterator[_Item]] | None = None,
) -> Iterator[_Item]:
    """Streams `parse(row, number)` for each row, from 1, and adds the row's place to a UserError.

    `without_header` reads a text file that has no header, which is otherwise refused.
    The file is read only once, so it may be a pipe.
    """

    def parsed(rows: Iterable[PlacedRow]) -> Iterator[_Item]:
        for number, (place, row) in enumerate(rows, 1):
            try:
                yield parse(row, number)
            except UserError as error:
                raise error_at(path, place, error) from None

    suffix = os.path.splitext(path)[1].lower()
    if suffix in _SPREADSHEETS:
        raise UserError(f"{path}: spreadsheets cannot be read; save the sheet as CSV (UTF-8)")
    if suffix in _ARCHIVES:
        raise UserError(f"{path}: compressed files cannot be read; unpack it first")
    if suffix in _PARQUET:
        from unifiedqa_v2.datasets.user_files.parquet import parquet_rows

        items = parsed(parquet_rows(path, schema))
    else:
        opening, lines = _peek(path, suffix)
        if not opening or _IS_JSON.get(suffix, opening[0][1].lstrip().startswith(("{", "["))):
            items = parsed(json_rows(path, lines, schema))
        else:
            fallback = None if suffix == ".csv" else without_header
            if header := find_header(path, opening, schema, required=fallback is None):
                items = parsed(csv_rows(path, lines, header))
            else:
                assert fallback  # A missing header that was required has raised.
                items = fallback(path, lines)

    if (first := next(items, None)) is None:
        raise UserError(f"{path}: there are no {schema.noun} in this file")
    yield first
    yield from items


def _peek(path: str, suffix: str) -> tuple[list[NumberedLine], Iterator[NumberedLine]]:
    """The lines that may hold the header, and all lines. Both start at the first with text."""
    limit = limits.JSON_CHARACTERS if suffix == ".json" else limits.LINE_CHARACTERS
    rest = itertools.dropwhile(lambda line: line[1].isspace(), read_lines(path, limit))
    count = 1 if _IS_JSON.get(suffix) else limits.LINES_ABOVE_HEADER + 1
    opening = list(itertools.islice(rest, count))
    return opening, itertools.chain(opening, rest)
