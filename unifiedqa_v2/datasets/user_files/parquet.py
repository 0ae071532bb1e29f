"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from unifiedqa_v2.datasets.user_files.columns import find_columns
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
            find_columns(tuple(table.schema_arrow.names))
            batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                if not all(map(is_blank, row.values())):
                    yield f"row {number}", row
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = " ".join(str(error).split())
            raise UserError(f"{path}: not a readable Parquet file: {cause}") from None
