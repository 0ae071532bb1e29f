"""Parquet files, a batch of rows at a time."""

import json
import math
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from unifiedqa_v2.datasets.user_files.nesting import rows_within
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import Content, PlacedRow
from unifiedqa_v2.datasets.user_files.values import is_blank
from unifiedqa_v2.errors import UserError

_BATCH_ROWS = 256
# Without a buffer, Arrow reads a whole row group, which may be the whole file.
_BUFFER_BYTES = 1 << 20


def parquet_rows(path: str, content: Content, schema: Schema) -> Iterator[PlacedRow]:
    if content.most_bytes < math.inf:
        raise UserError(f"{path}: Parquet cannot be read inside a compressed file; unpack it")
    try:
        table = pq.ParquetFile(content.file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        header = tuple(table.schema_arrow.names)
        schema.check_header(header)
        classes = _class_names(table.schema_arrow, schema.class_column(header))
        batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            if not all(map(is_blank, row.values())):
                named = {key: names.get(row[key], row[key]) for key, names in classes.items()}
                yield from rows_within(f"row {number}", row | named, schema, alone=False)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path}: not a readable Parquet file: {cause}") from None


def _class_names(schema: pa.Schema, column: str | None) -> dict[str, dict[int, str | None]]:
    """Hugging Face stores a class such as yes or no as a number, and its name in the schema."""
    if column is None:
        return {}
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
    except KeyError, TypeError:
        return {}
    return {column: {-1: None, **dict(enumerate(names))}}
