"""Prepared data: one Parquet file of Examples for each split of a task. Needs no TensorFlow.

The count, the content hash and the format version are in the file's own footer, so one rename
replaces a split and everything that describes it.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import uuid
from collections.abc import Iterable, Iterator

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from etils import epath

from unifiedqa_v2.datasets import cards
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example, Format

FORMAT_VERSION = 1
# Examples are written, read and shuffled in blocks of this many.
BLOCK_SIZE = 1000

_VERSION_KEY, _FINGERPRINT_KEY = b"uqa_format_version", b"uqa_fingerprint"
_TYPES = {
    **dict.fromkeys(["options", "answers"], pa.list_(pa.string())),
    "spaced": pa.bool_(),
    "answer_start": pa.int64(),
}
_SCHEMA = pa.schema((f.name, _TYPES.get(f.name, pa.string())) for f in dataclasses.fields(Example))
_FORMATS = {format.value: format for format in Format}


def folder(name: str, data_dir: epath.Path) -> epath.Path:
    return data_dir / "prepared" / name


def path(name: str, split: str, data_dir: epath.Path) -> epath.Path:
    return folder(name, data_dir) / f"{split}.parquet"


def is_prepared(name: str, split: str, data_dir: epath.Path) -> bool:
    """Whether the split is there, whole and in this version's format."""
    try:
        return path(name, split, data_dir).exists() and count(name, split, data_dir) > 0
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
            for index in range(file.num_row_groups):
                yield from _block(file, index)

    return stream()


def block(name: str, split: str, data_dir: epath.Path, index: int) -> list[Example]:
    """The block that starts at example `index * BLOCK_SIZE`."""
    with _open(name, split, data_dir) as file:
        return _block(file, index)


def write(name: str, split: str, data_dir: epath.Path, stream: Iterable[Example]) -> int:
    """Replaces a split and returns its size. An error or an empty stream changes nothing."""
    stream = iter(stream)
    chunk = list(itertools.islice(stream, BLOCK_SIZE))
    if not chunk:
        return 0
    final = path(name, split, data_dir)
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.parent / f".{split}.{uuid.uuid4().hex}.incomplete"
    digest, size = hashlib.sha256(), 0
    try:
        with (
            _binary(draft, "wb") as handle,
            pq.ParquetWriter(
                handle,
                _SCHEMA,
                compression="zstd",
                write_statistics=False,
                write_page_checksum=True,
            ) as writer,
        ):
            while chunk:
                columns = [[getattr(e, field) for e in chunk] for field in _SCHEMA.names]
                batch = pa.record_batch(columns, schema=_SCHEMA)
                writer.write_batch(batch)
                digest.update(batch.serialize())
                size += len(chunk)
                chunk = list(itertools.islice(stream, BLOCK_SIZE))
            writer.add_key_value_metadata(
                {_VERSION_KEY: str(FORMAT_VERSION), _FINGERPRINT_KEY: digest.hexdigest()}
            )
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
    return size


def _block(file: pq.ParquetFile, index: int) -> list[Example]:
    rows = file.read_row_group(index, use_threads=False).to_pylist()
    for row in rows:
        row["format"] = _FORMATS[row["format"]]
        row["options"], row["answers"] = tuple(row["options"]), tuple(row["answers"])
    return [Example(**row) for row in rows]


def _binary(file: epath.Path, mode: str) -> contextlib.AbstractContextManager:
    # For gs:// paths epath may hand out TensorFlow's file object, which Arrow cannot use.
    filesystem, name = fsspec.url_to_fs(os.fspath(file))
    return filesystem.open(name, mode)


@contextlib.contextmanager
def _open(name: str, split: str, data_dir: epath.Path) -> Iterator[pq.ParquetFile]:
    file = path(name, split, data_dir)

    def remedy() -> str:
        card = cards.catalogue().get(name)
        return f"run `{(card and card.built_by) or f'uqa prepare {name}'} --data-dir {data_dir}`"

    if not file.exists():
        card = cards.catalogue().get(name)
        if card and split not in card.splits:
            raise UserError(f"{name} has no {split} split, only {', '.join(card.splits)}")
        raise UserError(f"the {split} split of {name} is not prepared; {remedy()}")
    with _binary(file, "rb") as handle:
        try:
            parquet = pq.ParquetFile(handle, page_checksum_verification=True)
            if (parquet.metadata.metadata or {}).get(_VERSION_KEY) != b"%d" % FORMAT_VERSION:
                raise UserError(f"{file} is not in format version {FORMAT_VERSION}; {remedy()}")
            yield parquet
        except (pa.ArrowInvalid, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"{file} cannot be read ({cause}); {remedy()}") from None
