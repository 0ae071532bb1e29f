"""Files on a disk or in a bucket, and writes that leave the old file or the new one whole."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from unifiedqa_v2.errors import UserError

if TYPE_CHECKING:
    from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: epath.Path) -> epath.Path:
    """epath's `resolve` alone would put a gs:// path under the working folder."""
    return path if is_remote(path) else path.resolve()


def exists(path: epath.Path) -> bool:
    """Raises for a file that is out of reach, which epath would call missing."""
    if is_remote(path):
        return path.exists()
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def open_binary(path: epath.PathLike, mode: str = "rb") -> Any:
    """In a bucket, epath may hand out TensorFlow's file object, which Arrow and `io` cannot use."""
    if not is_remote(path):
        return open(path, mode)
    import fsspec

    try:
        filesystem, name = fsspec.url_to_fs(os.fspath(path))
    except (ValueError, ImportError) as error:
        raise UserError(f"{path}: cannot be opened: {error}") from None
    return filesystem.open(name, mode)


def move(source: epath.Path, target: epath.Path) -> None:
    """Into a folder that need not exist. epath refuses that, and a bucket has no empty folders."""
    if is_remote(source):
        import fsspec

        fsspec.url_to_fs(str(source))[0].mv(str(source), str(target), recursive=True)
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
        path.write_bytes(content)  # An upload appears whole or not at all.
        return
    with drafting(path) as draft:
        draft.write_bytes(content)
