"""A user's own questions: JSON Lines, JSON, SQuAD JSON, CSV, TSV, Parquet or UnifiedQA's TSV."""

import itertools
import os
from collections.abc import Iterable, Iterator

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.json_files import json_rows
from unifiedqa_v2.datasets.user_files.laid_out import laid_out_examples
from unifiedqa_v2.datasets.user_files.rows import check_index_base, example_from_row
from unifiedqa_v2.datasets.user_files.source import PlacedRow, error_at, read_lines
from unifiedqa_v2.datasets.user_files.tables import find_header, table_rows
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example

__all__ = ["example_from_row", "read_examples"]

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_ARCHIVES = (".gz", ".bz2", ".xz", ".zst", ".zip")


def read_examples(
    path: str | os.PathLike[str], *, index_base: int | None = None
) -> Iterator[Example]:
    """Streams a file's examples. A bad row raises UserError, which names the file and the line.

    `index_base` is 0 or 1 where answers are the positions of options.
    """
    check_index_base(index_base)
    name = os.fspath(path)
    examples = _examples(name, index_base)
    first = next(examples, None)
    if first is None:
        raise UserError(f"{name}: there are no questions in this file")
    yield first
    yield from examples


def _examples(path: str, index_base: int | None) -> Iterator[Example]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _SPREADSHEETS:
        raise UserError(f"{path}: spreadsheets cannot be read; save the sheet as CSV (UTF-8)")
    if suffix in _ARCHIVES:
        raise UserError(f"{path}: compressed files cannot be read; unpack it first")
    if suffix in (".parquet", ".pq"):
        from unifiedqa_v2.datasets.user_files.parquet import parquet_rows

        return _from_rows(path, parquet_rows(path), index_base)
    if suffix == ".json":
        return _from_rows(
            path, json_rows(path, read_lines(path, limits.JSON_CHARACTERS)), index_base
        )

    # The file is read only once, so that it may be a pipe.
    rest = read_lines(path)
    opening = list(itertools.islice(rest, limits.LINES_ABOVE_HEADER + 1))
    lines = itertools.chain(opening, rest)
    start = next((line.lstrip()[:1] for _, line in opening if not line.isspace()), "")
    if suffix in (".jsonl", ".ndjson") or (suffix not in (".csv", ".tsv") and start in ("{", "[")):
        return _from_rows(path, json_rows(path, lines), index_base)
    if header := find_header(path, opening, required=suffix == ".csv"):
        return _from_rows(path, table_rows(path, lines, header), index_base)
    return laid_out_examples(path, lines)


def _from_rows(path: str, rows: Iterable[PlacedRow], index_base: int | None) -> Iterator[Example]:
    for count, (place, row) in enumerate(rows, 1):
        try:
            yield example_from_row(row, default_id=str(count), index_base=index_base)
        except UserError as error:
            raise error_at(path, place, error) from None
