"""JSON Lines, a JSON list of rows, and rows nested under their context as in SQuAD."""

import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import Misread
from unifiedqa_v2.datasets.user_files.nesting import rows_within
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import NumberedLine, PlacedRow, error_at
from unifiedqa_v2.datasets.user_files.values import JSON
from unifiedqa_v2.errors import UserError

_SPACE = re.compile(r"\s*")


def json_rows(
    path: str, lines: Iterator[NumberedLine], schema: Schema, by_line: bool
) -> Iterator[PlacedRow]:
    """The first of the lines must not be blank. `by_line` is what the file's name promises."""
    opening = list(itertools.islice(lines, 2))
    lines = itertools.chain(opening, lines)
    values: Iterator[tuple[str, object]]
    if len(opening) == 2 and _is_json_lines(opening[0][1].strip(), by_line):
        documents = (_Document(n, line.rstrip(), UserError) for n, line in lines)
        values = (value for document in documents for value in document.values())
    else:
        values = _Document(opening[0][0] if opening else 1, _joined(path, lines), Misread).values()
    first = list(itertools.islice(values, 2))
    for place, value in itertools.chain(first, values):
        if isinstance(value, UserError):
            yield place, value
        else:
            yield from rows_within(place, value, schema, len(first) == 1 and "item" not in place)


def _is_json_lines(first_line: str, by_line: bool) -> bool:
    """The content decides, since tools write either form under either suffix."""
    try:
        return isinstance(JSON.decode(first_line), dict)
    except ValueError, RecursionError:
        # Either a document over several lines starts here, or the first row is broken.
        return by_line and not first_line.endswith(("{", "[", ","))


def _joined(path: str, lines: Iterable[NumberedLine]) -> str:
    text = io.StringIO()
    for number, line in lines:
        if text.tell() + len(line) > limits.JSON_CHARACTERS:
            cause = f"over the limit of {limits.JSON_CHARACTERS:,} characters; use JSON Lines"
            raise error_at(path, f"line {number}", cause)
        text.write(line)
    return text.getvalue()


class _Document:
    """Steps through JSON text one row at a time, so that each row's line is known."""

    def __init__(self, first_line: int, text: str, fault: type[UserError]) -> None:
        """Nothing after a `fault` can be read."""
        self._text = text
        self._fault = fault
        self._first_line = self._line = first_line
        self._position = 0

    def values(self) -> Iterator[tuple[str, object]]:
        try:
            while self._peek():
                if self._take("["):
                    yield from self._items()
                else:
                    yield f"line {self._line}", self._value()
        except UserError as error:
            yield f"line {self._line}", self._fault(error)

    def _items(self) -> Iterator[tuple[str, object]]:
        for index in itertools.count(1):
            if self._take("]"):
                return
            yield f"line {self._line}, item {index}", self._value()
            if not self._take(",") and self._peek() != "]":
                raise UserError("not valid JSON: expected , or ]")

    def _value(self) -> object:
        try:
            value, end = JSON.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            self._line = self._first_line + error.lineno - 1
            cause = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
        except RecursionError:
            cause = "the JSON is nested too deeply"
        except UserError as error:
            cause = str(error)
        except ValueError:
            cause = "a whole number has too many digits; put it in quotes"
        else:
            self._move_to(end)
            return value
        raise UserError(cause)

    def _peek(self) -> str:
        if space := _SPACE.match(self._text, self._position):
            self._move_to(space.end())
        return self._text[self._position : self._position + 1]

    def _take(self, character: str) -> bool:
        found = self._peek() == character
        self._position += found
        return found

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position
