"""A user's files and folders of text, Markdown and JSON Lines, as an index."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.answering.retrieval import Document, Index
from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.settings import FileSettings
from unifiedqa_v2.datasets.user_files.source import read_lines, without_compression
from unifiedqa_v2.datasets.user_files.table_reader import read_table
from unifiedqa_v2.datasets.user_files.values import as_text
from unifiedqa_v2.errors import UserError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_TEXT = (".txt", ".text", ".md", ".markdown", ".rst")
_ROWS = (".jsonl", ".ndjson")
_KINDS = f"documents are {', '.join(_TEXT + _ROWS)} files"

_log = logging.getLogger(__name__)


class _Rows(Schema):
    def field_of(self, name: str) -> str | None:
        name = name.strip().lower()
        if name in ("text", "content", "contents", "body", "passage", "context"):
            return "text"
        return {"id": "id", "_id": "id", "title": "title"}.get(name)


_DOCUMENTS = _Rows("documents", required=("text",), optional=("id", "title"))
DOCUMENT_FIELDS = _DOCUMENTS.fields


@dataclasses.dataclass(frozen=True)
class File:
    path: str
    size: int
    changed: int


@dataclasses.dataclass(frozen=True)
class Listing:
    files: tuple[File, ...]
    # In folders, the files of other kinds.
    left_out: tuple[str, ...]


def list_documents(paths: Paths) -> Listing:
    """Folders are read to any depth, without hidden files and folders."""
    named = [os.fspath(x) for x in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]
    files, left_out = {}, []
    for path in named:
        if not (os.path.isdir(path) or os.path.isfile(path)):
            raise UserError(f"{path[:200]}: there is no such local file or folder of documents")
        if os.path.isfile(path) and not _is_document(path):
            raise UserError(f"{path}: {_KINDS}; save it as one")
        for file in _walk(path) if os.path.isdir(path) else [path]:
            if not _is_document(file):
                left_out.append(file)
            elif (status := os.stat(file)).st_size:
                files[os.path.realpath(file)] = File(file, status.st_size, status.st_mtime_ns)
    if not files:
        raise UserError(f"there is no text in {', '.join(named)}: {_KINDS}")
    size = sum(file.size for file in files.values())
    limits.check("the size of the documents", size, limits.DOCUMENTS_BYTES, "bytes")
    return Listing(tuple(files.values()), tuple(left_out))


@functools.lru_cache(maxsize=1)
def index_of(listing: Listing) -> Index:
    """The last one is kept, so that questions asked one by one share it until a file changes."""
    return read_documents(listing, FileSettings())


def read_documents(listing: Listing, settings: FileSettings) -> Index:
    if listing.left_out:
        count, first = len(listing.left_out), listing.left_out[0]
        _log.warning("Leaving out %d files, such as %s: %s", count, first, _KINDS)
    schema = _DOCUMENTS.with_settings(settings)
    return Index(_within_limit(x for file in listing.files for x in _read(file.path, schema)))


def _within_limit(documents: Iterable[Document]) -> Iterator[Document]:
    """The files' sizes do not tell what they unpack to."""
    size = 0
    for document in documents:
        size += len(document.whole.text)
        limits.check("the size of the documents", size, limits.DOCUMENTS_BYTES, "bytes")
        yield document


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise UserError(f"{error.filename}: cannot be read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(names) if name[0] != ".")


def _is_document(path: str) -> bool:
    return _ends(path, _TEXT + _ROWS) and os.path.isfile(path)


def _ends(path: str, suffixes: tuple[str, ...]) -> bool:
    return without_compression(path).lower().endswith(suffixes)


def _read(path: str, schema: Schema) -> Iterator[Document]:
    def document(cells: Mapping[str, object], number: int) -> Document:
        schema.check_header(tuple(cells))
        if schema.missing(cells):
            raise UserError("a document needs the key text, or --column text=NAME")
        row = schema.by_field(cells)
        text = as_text(row["text"], "the text", limits.LINE_CHARACTERS)
        source = f"{path}#{as_text(row.get('id'), 'the id') or number}"
        return Document(Passage(text, source), as_text(row.get("title"), "the title"))

    if _ends(path, _ROWS):
        yield from read_table(path, schema, document)
    else:
        lines = read_lines(path, limits.DOCUMENTS_BYTES, schema.settings.encoding)
        title = as_text(Path(without_compression(path)).stem, f"the name {path!a}")
        yield Document(Passage("".join(line for _, line in lines), path), title)
