"""The one reader of rows with named columns: JSON Lines, JSON, CSV, TSV, Parquet and .xlsx."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import Misread, good_rows
from unifiedqa_v2.datasets.user_files.csv_files import csv_rows
from unifiedqa_v2.datasets.user_files.headers import find_header, opening_of
from unifiedqa_v2.datasets.user_files.json_files import json_rows
from unifiedqa_v2.datasets.user_files.paths import Row, check_named
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import NumberedLine, lines_of, unpacked
from unifiedqa_v2.errors import UserError

_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
# Under any other suffix, the first character decides.
_IS_JSON = {".json": True, ".jsonl": True, ".ndjson": True, ".csv": False, ".tsv": False}

type _Placed[Item] = Iterator[tuple[str, Item | UserError]]


def read_table[Item](
    path: str, schema: Schema, parse: Callable[[Row, int], Item]
) -> Iterator[Item]:
    """Streams `parse(row, number)` for each row, from 1. A UserError marks the row as bad."""

    def parsed() -> _Placed[Item]:
        sample, rows = with_sample(placed_rows(path, schema))
        for number, (place, row) in enumerate(rows, 1):
            try:
                if number == 1 and sample:
                    check_sample(schema.named, sample)
                yield place, row if isinstance(row, UserError) else parse(row, number)
            except UserError as error:
                yield place, error

    return good_rows(path, schema, parsed())


def placed_rows[Item](
    path: str,
    schema: Schema,
    without_header: Callable[[Iterable[NumberedLine]], _Placed[Item]] | None = None,
) -> _Placed[Row | Item]:
    """`without_header` reads a text file that has no header, which is otherwise refused.

    The file is read only once, so it may be a pipe.
    """
    with unpacked(path) as content:
        suffix = content.suffix
        if suffix in _OTHER_SPREADSHEETS:
            raise UserError(f"{path}: {suffix} files cannot be read; save it as .xlsx or CSV")
        if suffix in _WORKBOOKS:
            from unifiedqa_v2.datasets.user_files.workbooks import workbook_rows

            yield from workbook_rows(path, content, schema)
        elif suffix in _PARQUET:
            from unifiedqa_v2.datasets.user_files.parquet import parquet_rows

            yield from parquet_rows(path, content, schema)
        else:
            limit = limits.JSON_CHARACTERS if suffix == ".json" else limits.LINE_CHARACTERS
            lines = lines_of(path, content, limit, schema.settings.encoding)
            opening, lines = opening_of(lines, whole=not _IS_JSON.get(suffix))
            fallback = None if suffix == ".csv" or schema.named else without_header
            if not opening or _IS_JSON.get(suffix, opening[0][1].lstrip().startswith(("{", "["))):
                yield from json_rows(path, lines, schema, by_line=suffix == ".jsonl")
            elif header := find_header(path, opening, schema, required=fallback is None):
                yield from csv_rows(path, lines, header)
            else:
                assert fallback  # A missing header that was required has raised.
                yield from fallback(lines)


def with_sample[Item](rows: _Placed[Item]) -> tuple[list[Row], _Placed[Item]]:
    """The first rows, from which a file's columns are understood, and all the rows."""
    first = list(itertools.islice(rows, limits.SAMPLED_ROWS))
    return [row for _, row in first if isinstance(row, Mapping)], itertools.chain(first, rows)


def check_sample(named: Mapping[str, str], sample: Iterable[Row], flag: str = "--column ") -> None:
    try:
        check_named(named, sample, flag)
    except UserError as error:
        raise Misread(error) from None
