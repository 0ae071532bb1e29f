"""Prepared data: one Parquet file of Examples for each split of a task. Needs no TensorFlow.

The count, the content hash and the format version are in the file's own footer, so one rename
replaces a split and everything that describes it.
"""

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from etils import epath

from unifiedqa_v2.datasets import cards, commands
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import STORED_FIELDS, Example, Format
from unifiedqa_v2.storage.damage import is_device_fault
from unifiedqa_v2.storage.files import drafting, exists, open_binary

# Every command imports this module, and Arrow would add a fifth of a second to each.
if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

FORMAT_VERSION = 1
# Examples are written, read and shuffled in blocks of this many.
BLOCK_SIZE = 1000

_VERSION_KEY, _FINGERPRINT_KEY = b"uqa_format_version", b"uqa_fingerprint"
_FORMATS = {format.value: format for format in Format}


def folder(name: str, data_dir: epath.Path) -> epath.Path:
    return data_dir / "prepared" / name


def path(name: str, split: str, data_dir: epath.Path) -> epath.Path:
    return folder(name, data_dir) / f"{split}.parquet"


def is_prepared(name: str, split: str, data_dir: epath.Path) -> bool:
    """Whether the split is there, whole and in this version's format."""
    try:
        return exists(path(name, split, data_dir)) and count(name, split, data_dir) > 0
    except UserError:
        return False


def count(name: str, split: str, data_dir: epath.Path) -> int:
    """The number of questions, labelled or not."""
    with _open(name, split, data_dir) as file:
        return file.metadata.num_rows


def fingerprint(name: str, split: str, data_dir: epath.Path) -> str:
    """A hash of the examples and their order, taken when they were written."""
    with _open(name, split, data_dir) as file:
        return file.metadata.metadata[_FINGERPRINT_KEY].decode()


def examples(name: str, split: str, data_dir: epath.Path) -> Iterator[Example]:
    """Streams the examples in the publisher's order."""
    count(name, split, data_dir)  # Raises now, not at the first example, if it is not prepared.

    def stream() -> Iterator[Example]:
        with _open(name, split, data_dir) as file:
            missing = file.metadata.num_rows
            for index in range(file.num_row_groups):
                yield from (found := _block(file, index))
                missing -= len(found)
            if missing:
                raise ValueError("its rows are not as many as its footer says")

    return stream()


def block(name: str, split: str, data_dir: epath.Path, index: int) -> list[Example]:
    """The block that starts at example `index * BLOCK_SIZE`."""
    with _open(name, split, data_dir) as file:
        return _block(file, index)


def write(name: str, split: str, data_dir: epath.Path, stream: Iterable[Example]) -> int:
    """Replaces a split and returns its size. An error or an empty stream changes nothing."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    stream = iter(stream)
    chunk = list(itertools.islice(stream, BLOCK_SIZE))
    if not chunk:
        return 0
    final = path(name, split, data_dir)
    final.parent.mkdir(parents=True, exist_ok=True)
    schema, digest, size = _schema(), hashlib.sha256(), 0
    with (
        drafting(final) as draft,
        open_binary(draft, "wb") as handle,
        pq.ParquetWriter(
            handle, schema, compression="zstd", write_statistics=False, write_page_checksum=True
        ) as writer,
    ):
        while chunk:
            columns = [[getattr(e, field) for e in chunk] for field in schema.names]
            batch = pa.record_batch(columns, schema=schema)
            writer.write_batch(batch)
            digest.update(batch.serialize())
            size += len(chunk)
            chunk = list(itertools.islice(stream, BLOCK_SIZE))
        writer.add_key_value_metadata(
            {_VERSION_KEY: str(FORMAT_VERSION), _FINGERPRINT_KEY: digest.hexdigest()}
        )
    return size


def _schema() -> pa.Schema:
    import pyarrow as pa

    texts = pa.list_(pa.string())
    types = {"options": texts, "answers": texts, "spaced": pa.bool_(), "answer_start": pa.int64()}
    return pa.schema((name, types.get(name, pa.string())) for name in STORED_FIELDS)


def _block(file: pq.ParquetFile, index: int) -> list[Example]:
    rows = file.read_row_group(index, use_threads=False).to_pylist()
    for row in rows:
        row["format"] = _FORMATS[row["format"]]
        row["options"], row["answers"] = tuple(row["options"]), tuple(row["answers"])
    return [Example(**row) for row in rows]


@contextlib.contextmanager
def _open(name: str, split: str, data_dir: epath.Path) -> Iterator[pq.ParquetFile]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = path(name, split, data_dir)

    def remedy() -> str:
        return f"run {commands.to_prepare([name], str(data_dir))}"

    if not exists(file):
        card = cards.catalogue().get(name)
        if card and split not in card.splits:
            raise UserError(f"{name} has no {split} split, only {', '.join(card.splits)}")
        raise UserError(f"the {split} split of {name} is not prepared; {remedy()}")
    with open_binary(file) as handle:
        try:
            parquet = pq.ParquetFile(handle, page_checksum_verification=True)
            if (parquet.metadata.metadata or {}).get(_VERSION_KEY) != b"%d" % FORMAT_VERSION:
                raise UserError(f"{file} is not in format version {FORMAT_VERSION}; {remedy()}")
            expected = list(_schema())
            if not all(column in expected for column in parquet.schema_arrow):
                raise ValueError("its columns are not the fields of Example")
            yield parquet
        except UserError:
            raise
        # Pages have checksums, but a damaged footer shows only as a wrong name, type or count.
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
            if is_device_fault(error):
                raise
            cause = " ".join(str(error).split())
            raise UserError(f"{file} cannot be read ({cause}); {remedy()}") from None
