"""One writer at a time for a folder, on a disk or in a bucket."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.files import is_remote

_LOCK_FILE = "lock"
_LEASE_SECONDS = 10


@contextlib.contextmanager
def claim(folder: epath.Path) -> Iterator[None]:
    """Keeps a second run out for as long as this one lives, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    in_use = UserError(f"{folder} is in use by another run")
    if is_remote(folder):
        with _lease(folder / _LOCK_FILE, in_use):
            yield
        return
    try:
        lock = filelock.FileLock(folder / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise in_use from None
    with lock:
        yield


@contextlib.contextmanager
def _lease(path: epath.Path, in_use: UserError) -> Iterator[None]:
    """A bucket has no locks. A live run keeps rewriting this file; a dead one's stays as it is."""
    if path.exists():
        before = path.read_text()
        time.sleep(2.5 * _LEASE_SECONDS)
        if path.exists() and path.read_text() != before:
            raise in_use
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(_LEASE_SECONDS):
            with contextlib.suppress(OSError):
                path.write_text(uuid.uuid4().hex)

    path.write_text(uuid.uuid4().hex)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        path.unlink(missing_ok=True)
