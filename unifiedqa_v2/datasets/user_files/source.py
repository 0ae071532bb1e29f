"""Opens a user's file, and says where in it a mistake is."""

import contextlib
import io
import lzma
import math
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.paths import Row, listed
from unifiedqa_v2.errors import Outage, UserError
from unifiedqa_v2.storage.damage import is_device_fault
from unifiedqa_v2.storage.files import open_binary

_STANDARD_INPUT = "-"
# By suffix, fsspec's name for each.
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}

# A line with its number, from 1.
NumberedLine = tuple[int, str]
# A row, or what is wrong with it, after its place in the file, such as "line 7".
PlacedRow = tuple[str, Row | UserError]


class Content(NamedTuple):
    """What a file holds, unpacked."""

    file: Any
    # In lower case: .csv for a.CSV.gz.
    suffix: str
    most_bytes: float = math.inf


def error_at(path: str, place: str, cause: object) -> UserError:
    return UserError(f"{path}, {place}: {cause}")


def can_read_twice(path: str) -> bool:
    """False for standard input and pipes. A path that is not on the disk may be in a bucket."""
    return path != _STANDARD_INPUT and (os.path.isfile(path) or not os.path.exists(path))


def without_compression(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return stem if suffix.lower() in _COMPRESSIONS else path


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    try:
        with sys.stdin.buffer if path == _STANDARD_INPUT else open_binary(path) as file:
            yield file
    except FileNotFoundError:
        raise UserError(f"{path}: cannot be read: No such file") from None
    except OSError as error:
        kind = Outage if is_device_fault(error) else UserError
        raise kind(f"{path}: cannot be read: {error.strerror or error}") from error


@contextlib.contextmanager
def unpacked(path: str) -> Iterator[Content]:
    with opened(path) as file:
        if not (compression := _COMPRESSIONS.get(_suffix(path))):
            yield Content(file, _suffix(path))
            return
        from compression.zstd import ZstdError

        from fsspec.compression import compr

        name, most = without_compression(path), most_unpacked(file)
        try:
            member = {}
            if compression == "zip":
                name = member["filename"] = _only_member(path, file)
            if _suffix(name) in (".tar", *_COMPRESSIONS):
                raise UserError(f"{path}: this holds an archive; unpack it first")
            with compr[compression](file, mode="rb", **member) as inner:
                yield Content(inner, _suffix(name), most)
        except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, ZstdError) as error:
            raise UserError(f"{path}: cannot be unpacked: {error}") from None


def most_unpacked(file: Any) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return max(limits.UNPACKED_BYTES, limits.UNPACKED_TIMES * size)


def read_lines(
    path: str, limit: int = limits.LINE_CHARACTERS, encoding: str | None = None
) -> Iterator[NumberedLine]:
    with unpacked(path) as content:
        yield from lines_of(path, content, limit, encoding)


def lines_of(
    path: str, content: Content, limit: int, encoding: str | None
) -> Iterator[NumberedLine]:
    """Numbered lines, with every kind of line ending turned into a line feed."""
    number = size = 0
    with io.TextIOWrapper(content.file, encoding=encoding or "utf-8") as text:
        try:
            while line := text.readline(limit + 1):
                number, size = number + 1, size + len(line)
                if len(line) > limit:
                    cause = f"over the limit of {limit:,} characters"
                    raise error_at(path, f"line {number}", cause)
                if size > content.most_bytes:
                    cause = f"unpacks to over the limit of {content.most_bytes:,} bytes"
                    raise UserError(f"{path}: {cause}; unpack it first")
                if "\0" in line:
                    raise _not_text(path, number, "holds a NUL, so is not", encoding)
                # Files that were joined each bring their own byte-order mark.
                yield number, line.removeprefix("\ufeff")
        except UnicodeError as error:
            # The decoder reads ahead, so the bad byte may be some lines past the last one given.
            if isinstance(error, UnicodeDecodeError):
                if not number and error.object.startswith(b"PK\x03\x04"):
                    cause = "this is a workbook or a zip, not text; name it .xlsx or .zip"
                    raise UserError(f"{path}: {cause}") from None
                number += error.object.count(b"\n", 0, error.start)
            raise _not_text(path, number + 1, "not", encoding) from None


def _not_text(path: str, number: int, cause: str, encoding: str | None) -> UserError:
    remedy = "save it as UTF-8, or name its encoding, such as --encoding cp1252 or utf-16"
    return error_at(path, f"line {number}", f"{cause} {encoding or 'UTF-8'} text; {remedy}")


def _only_member(path: str, file: Any) -> str:
    with zipfile.ZipFile(file) as archive:
        # macOS adds hidden files of its own.
        members = [x for x in archive.infolist() if os.path.basename(x.filename)[:1] not in "."]
        if len(members) != 1:
            held = listed(member.filename for member in members) or "nothing"
            raise UserError(f"{path}: a zip must hold one file, and this holds {held}; unpack it")
        try:
            archive.open(members[0]).close()
        except RuntimeError, NotImplementedError:
            raise UserError(f"{path}: has a password or a rare compression; unpack it") from None
    return members[0].filename


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()
