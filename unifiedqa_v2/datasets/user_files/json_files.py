"""JSON Lines, a JSON list of rows, and rows nested under their context as in SQuAD."""

import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.source import NumberedLine, PlacedRow, error_at
from unifiedqa_v2.datasets.user_files.values import JSON, shown
from unifiedqa_v2.errors import UserError

# Keys whose list holds further rows. Those rows inherit the other keys, such as the context.
_NESTING_KEYS = ("data", "paragraphs", "qas", "questions", "examples", "items", "records", "rows")
_NOT_INHERITED = ("id", "version")
_SPACE = re.compile(r"\s*")


def json_rows(path: str, lines: Iterator[NumberedLine], schema: Schema) -> Iterator[PlacedRow]:
    """The first of the lines must not be blank."""
    opening = list(itertools.islice(lines, 2))
    lines = itertools.chain(opening, lines)
    if len(opening) < 2 or _is_json_lines(path, opening[0][1].strip()):
        values = _values_by_line(path, lines)
    else:
        values = _Document(path, opening[0][0], _joined(path, lines)).values()
    for place, value in values:
        yield from _rows_within(path, place, value, schema, inherited={}, depth=0)


def _is_json_lines(path: str, first_line: str) -> bool:
    """The content decides, since tools write either form under either suffix."""
    try:
        return isinstance(JSON.decode(first_line), dict)
    except (ValueError, RecursionError):
        # Either a document over several lines starts here, or the first row is broken.
        return path.endswith(".jsonl") and not first_line.endswith(("{", "[", ","))


def _values_by_line(path: str, lines: Iterable[NumberedLine]) -> Iterator[tuple[str, object]]:
    for number, line in lines:
        yield from _Document(path, number, line.rstrip()).values()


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

    def __init__(self, path: str, first_line: int, text: str) -> None:
        self._path = path
        self._text = text
        self._first_line = self._line = first_line
        self._position = 0

    def values(self) -> Iterator[tuple[str, object]]:
        while self._peek():
            if self._take("["):
                yield from self._items()
            else:
                yield f"line {self._line}", self._value()

    def _items(self) -> Iterator[tuple[str, object]]:
        for index in itertools.count(1):
            if self._take("]"):
                return
            yield f"line {self._line}, item {index}", self._value()
            if not self._take(",") and self._peek() != "]":
                raise error_at(self._path, f"line {self._line}", "not valid JSON: expected , or ]")

    def _value(self) -> object:
        line = self._line
        try:
            value, end = JSON.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            line = self._first_line + error.lineno - 1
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
        raise error_at(self._path, f"line {line}", cause)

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


def _rows_within(
    path: str,
    place: str,
    value: object,
    schema: Schema,
    inherited: Mapping[str, object],
    depth: int,
) -> Iterator[PlacedRow]:
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else shown(value)
        raise error_at(path, place, f"expected a JSON object, but found {found}")
    row = {**inherited, **value}
    keys = [key for key in _NESTING_KEYS if isinstance(value.get(key), list)]
    # A row may have a list of its own under a name like `examples`.
    if not keys or not schema.missing(value.keys() - keys):
        yield place, row
        return
    if depth == limits.NESTING:
        raise error_at(path, place, f"questions are nested over {limits.NESTING} levels deep")
    shared = {key: item for key, item in row.items() if key not in (*keys, *_NOT_INHERITED)}
    for key in keys:
        for index, item in enumerate(value[key]):
            inner = f"{place}{'.' if depth else ', '}{key}[{index}]"
            yield from _rows_within(path, inner, item, schema, shared, depth + 1)
