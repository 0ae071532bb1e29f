"""Parquet files, a batch of rows at a time."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from unifiedqa_v2.datasets.user_files.columns import Columns, find_columns
from unifiedqa_v2.datasets.user_files.source import PlacedRow, opened
from unifiedqa_v2.datasets.user_files.values import is_blank
from unifiedqa_v2.errors import UserError

_BATCH_ROWS = 256
# Without a buffer, Arrow reads a whole row group, which may be the whole file.
_BUFFER_BYTES = 1 << 20


def parquet_rows(path: str) -> Iterator[PlacedRow]:
    with opened(path) as file:
        try:
            table = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            schema = table.schema_arrow
            classes = _answer_classes(schema, find_columns(tuple(schema.names)))
            batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                if not all(map(is_blank, row.values())):
                    named = {key: names.get(row[key], row[key]) for key, names in classes.items()}
                    yield f"row {number}", row | named
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = " ".join(str(error).split())
            raise UserError(f"{path}: not a readable Parquet file: {cause}") from None


def _answer_classes(schema: pa.Schema, columns: Columns) -> dict[str, dict[int, str | None]]:
    """Hugging Face stores a class such as yes or no as a number, and its name in the schema.

    Beside options the number is a position, which --index-base settles.
    """
    if columns.options or "options" in columns.fields:
        return {}
    column = columns.fields.get("answer", "")
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
    except (KeyError, TypeError):
        return {}
    return {column: {-1: None, **dict(enumerate(names))}}
