"""Lists the files in a folder, and takes files out of a publisher's archives."""

import dataclasses
import errno
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage.files import is_remote

# The largest dataset in the catalogue needs well under 1 GB.
MAX_UNPACKED_BYTES = 20 << 30

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile reports a wrong password as a RuntimeError, and gzip a wrong checksum as an OSError.
_BAD_ARCHIVE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, OSError),
)
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


@dataclasses.dataclass(frozen=True)
class File:
    # For messages and patterns: its path or URL, then its name in the archive if it is in one.
    name: str
    path: epath.Path


def matches(name: str, pattern: str) -> bool:
    """Whether a path ends in the pattern. Hidden files and editors' backups never do."""
    path = PurePosixPath(name)
    return path.match(pattern) and not path.name.startswith(".") and not name.endswith("~")


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts 2.txt before 10.txt."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name


def is_archive(name: str) -> bool:
    return name.endswith(_ARCHIVES)


def walk(folder: epath.Path, skipping: Collection[str]) -> Iterator[File]:
    """Every file under a folder, except in hidden folders and its own children named `skipping`."""
    for parent, children, names in folder.walk():
        if is_remote(folder) and not is_remote(parent):
            parent = epath.Path(f"gs://{parent}")  # epath's walk drops the scheme.
        skipped = skipping if parent == folder else ()
        children[:] = [c for c in children if c not in skipped and not c.startswith(".")]
        yield from (File(str(parent / name), parent / name) for name in names)


def unpack(archive: File, password: str, patterns: Iterable[str], into: Path) -> list[File]:
    """Copies out the members that match, in one pass.

    TFDS's extractor takes no password and holds every member in memory: 1.4 GB for ARC's corpus,
    which no task reads.
    """
    files: list[File] = []
    total = 0
    try:
        with archive.path.open("rb") as handle:
            members = _zip(handle, password) if archive.name.endswith(".zip") else _tar(handle)
            for member, size, open_member in members:
                name = f"{archive.name}/{member}"
                if not any(matches(name, pattern) for pattern in patterns):
                    continue
                total += size
                if total > MAX_UNPACKED_BYTES:
                    limit = f"{MAX_UNPACKED_BYTES:,} bytes"
                    raise UserError(f"{archive.name} unpacks to more than {limit}")
                # Only the last part of a member's name is used, so none can point elsewhere.
                copy = into / f"{len(files)}-{PurePosixPath(member).name}"
                with open_member() as source, copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
                files.append(File(name, epath.Path(copy)))
    except _BAD_ARCHIVE as error:
        if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
            raise
        cause = str(error).partition("\n")[0]
        raise UserError(f"{archive.name} cannot be unpacked: {cause}") from None
    return files


_Members = Iterator[tuple[str, int, Callable[[], Any]]]


def _zip(handle: IO[Any], password: str) -> _Members:
    with zipfile.ZipFile(handle) as archive:
        archive.setpassword(password.encode())
        for member in archive.infolist():
            if not member.is_dir():
                yield member.filename, member.file_size, partial(archive.open, member)


def _tar(handle: IO[Any]) -> _Members:
    with tarfile.open(fileobj=handle) as archive:
        for member in archive:
            if member.isfile():
                yield member.name, member.size, partial(archive.extractfile, member)
