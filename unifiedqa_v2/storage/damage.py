"""Tells stored data that is damaged from data that is only out of reach."""

import errno
import os
import re
from collections.abc import Callable

from etils import epath

from unifiedqa_v2.errors import Damage, Outage, UserError
from unifiedqa_v2.storage.retries import cause_of, retrying

_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
# What a parser raises for bytes that it did not expect.
_UNPARSABLE = (ValueError, LookupError, TypeError, AttributeError, AssertionError, RecursionError)
# TensorStore raises ValueError for everything, and starts the message with a status.
_STATUS = re.compile(r"([A-Z_]{7,}): ")
_OF_THE_DATA = ("NOT_FOUND", "DATA_LOSS", "OUT_OF_RANGE", "INVALID_ARGUMENT", "FAILED_PRECONDITION")
_REFUSED_REQUEST = re.compile(r"http_response_code='(?!404|416)")
_DEVICE_FAULTS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN)


def reading[Result](path: epath.PathLike, read: Callable[[], Result], remedy: str = "") -> Result:
    """Repeats `read` through an outage. Raises `Damage` only if the data itself is at fault."""
    try:
        return retrying(read, f"{path} cannot be read", _is_outage)
    except UserError, Outage:
        raise
    except Exception as error:
        if not isinstance(_innermost(error), (*_MISSING, *_UNPARSABLE)):
            raise
        raise Damage(f"{path} is damaged{remedy}: {cause_of(error)}") from None


def is_device_fault(error: BaseException) -> bool:
    """Whether a disk or a network file system failed, whatever the path and the data."""
    return isinstance(error, OSError) and error.errno in _DEVICE_FAULTS


def check_reachable(folder: epath.PathLike) -> None:
    """For a library that would take a local file that it may not look at for a missing one."""

    def fail(error: OSError) -> None:
        if not isinstance(error, _MISSING):
            raise error

    for parent, _, names in os.walk(folder, onerror=fail):
        for name in names:
            os.stat(os.path.join(parent, name))


def _is_outage(error: Exception) -> bool:
    cause = _innermost(error)
    if isinstance(cause, ValueError) and (status := _STATUS.match(str(cause))):
        return status[1] not in _OF_THE_DATA or bool(_REFUSED_REQUEST.search(str(cause)))
    # Besides the system's errors, those of gcsfs and its clients, which share no base class.
    return not isinstance(cause, (*_MISSING, *_UNPARSABLE, MemoryError, RuntimeError))


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.__cause__) if error.__cause__ else error
