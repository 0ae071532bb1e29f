"""Opens a user's file, and says where in it a mistake is."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.errors import Outage, UserError
from unifiedqa_v2.storage.damage import is_device_fault
from unifiedqa_v2.storage.files import open_binary

_STANDARD_INPUT = "-"

# A line with its number, from 1.
NumberedLine = tuple[int, str]
# A row with its place in the file, such as "line 7".
PlacedRow = tuple[str, Mapping[str, object]]


def error_at(path: str, place: str, cause: object) -> UserError:
    return UserError(f"{path}, {place}: {cause}")


def can_read_twice(path: str) -> bool:
    """False for standard input and pipes. A path that is not on the disk may be in a bucket."""
    return path != _STANDARD_INPUT and (os.path.isfile(path) or not os.path.exists(path))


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


def read_lines(path: str, limit: int = limits.LINE_CHARACTERS) -> Iterator[NumberedLine]:
    """Numbered lines, with every kind of line ending turned into a line feed."""
    number = 0
    with opened(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig") as text:
        try:
            while line := text.readline(limit + 1):
                number += 1
                if len(line) > limit:
                    cause = f"over the limit of {limit:,} characters"
                    raise error_at(path, f"line {number}", cause)
                if "\0" in line:
                    raise _not_text(path, number, "holds a NUL, so is not UTF-8 text")
                # Files that were joined each bring their own byte-order mark.
                yield number, line.removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            # The decoder reads ahead, so the bad byte may be some lines past the last one given.
            number += 1 + error.object.count(b"\n", 0, error.start)
            raise _not_text(path, number, "not UTF-8 text") from None


def _not_text(path: str, number: int, cause: str) -> UserError:
    return error_at(path, f"line {number}", f"{cause}; save the file as UTF-8")
