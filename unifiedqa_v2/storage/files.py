"""Files on a disk or in a bucket, and writes that leave the old file or the new one whole."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unifiedqa_v2.errors import UserError

if TYPE_CHECKING:
    from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: epath.Path) -> epath.Path:
    """epath's `resolve` alone would put a gs:// path under the working folder."""
    return path if is_remote(path) else path.resolve()


def bucket() -> Any:
    """Left to itself epath reads a bucket through TensorFlow, which takes seconds to import."""
    from unifiedqa_v2.storage.buckets import PatientFileSystem

    return PatientFileSystem()


def send_epath_to_bucket() -> None:
    """For a command, in which Orbax writes through epath. This changes the whole process."""
    import fsspec

    os.environ.setdefault("EPATH_USE_TF", "0")
    for protocol in ("gs", "gcs"):
        patient = "unifiedqa_v2.storage.buckets.PatientFileSystem"
        fsspec.register_implementation(protocol, patient, clobber=True)


def exists(path: epath.PathLike) -> bool:
    """Raises for a file that is out of reach, which epath would call missing."""
    if is_remote(path):
        return bucket().exists(os.fspath(path))
    try:
        os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def names_in(folder: epath.Path) -> list[str]:
    """Empty if there is no such folder."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        paths = bucket().ls(os.fspath(folder)) if is_remote(folder) else os.listdir(folder)
        return [os.path.basename(path) for path in paths]
    return []


def read_bytes(path: epath.PathLike) -> bytes:
    return bucket().cat_file(os.fspath(path)) if is_remote(path) else Path(path).read_bytes()


def open_binary(path: epath.PathLike, mode: str = "rb") -> Any:
    if not is_remote(path):
        return open(path, mode)
    if os.fspath(path).startswith("gs://"):
        return bucket().open(os.fspath(path), mode)
    import fsspec

    try:
        filesystem, name = fsspec.url_to_fs(os.fspath(path))
    except (ValueError, ImportError) as error:
        raise UserError(f"{path}: cannot be opened: {error}") from None
    return filesystem.open(name, mode)


def move(source: epath.Path, target: epath.Path) -> None:
    """Into a folder that need not exist. epath refuses that, and a bucket has no empty folders."""
    if is_remote(source):
        bucket().mv(str(source), str(target), recursive=True)
    else:
        target.parent.mkdir(exist_ok=True)
        source.rename(target)


@contextlib.contextmanager
def drafting(path: epath.Path) -> Iterator[epath.Path]:
    """A path to write a file or a folder to, which becomes `path` only if all goes well."""
    draft = path.parent / f".{path.name}.{uuid.uuid4().hex[:8]}.incomplete"
    try:
        yield draft
        draft.replace(path)
    except PermissionError as error:
        if draft.name in str(error):
            raise UserError(f"{path}: cannot be written: {error.strerror}") from None
        raise
    finally:
        if draft.is_dir():
            draft.rmtree()
        elif draft.exists():
            draft.unlink()


def write_whole(path: epath.Path, content: bytes) -> None:
    if is_remote(path):
        bucket().pipe_file(os.fspath(path), content)  # An upload appears whole or not at all.
        return
    with drafting(path) as draft:
        draft.write_bytes(content)
