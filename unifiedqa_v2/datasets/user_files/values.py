"""From a cell or a JSON value to text and lists, without reinterpreting what is written."""

import ast
import collections
import datetime
import decimal
import functools
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import SPAN_SEPARATOR

# In a CSV file a boolean is one of these words, in any case.
BOOLEAN_WORDS = {"true": "yes", "false": "no"}
# Where an answer or an option is an object, the keys that may hold its text.
TEXT_KEYS = (
    *("text", "answertext", "optiontext", "choicetext"),
    *("answer", "option", "choice", "content", "value"),
)

_SCALAR = str | int | float | decimal.Decimal | datetime.date | datetime.time
# An item of a list as pandas or NumPy prints it into a cell: ['a', 'b'] or ['a' 'b'].
_PRINTED_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[0-9][0-9.]*+""")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_PRINTED_ITEM.pattern})(?:[\s,]++|(?=\])))*+\]")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise UserError(f"the key {shown(key)} is given twice")
    return found


class SpelledNumber(str):
    """A JSON decimal stays as it is spelled: 1.50 is not 1.5."""


JSON = json.JSONDecoder(parse_float=SpelledNumber, object_pairs_hook=_without_repeats, strict=False)


def shown(value: object) -> str:
    """A value, short and on one line, for a message."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:40] + "...")


def native(value: object) -> object:
    """NumPy's arrays and scalars as Python's, without what pandas does to a column with a gap.

    It writes the gap as NaN, and turns the column's whole numbers into floats.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else int(value) if value.is_integer() else value


@functools.lru_cache(maxsize=4096)
def plain(name: object) -> str:
    """A column's name or a key, without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).lower())


def key_among(value: Mapping, names: Sequence[str]) -> Any:
    """The object's own key for the first of these plain names that it has, or None."""
    if names[0] in value:
        return names[0]
    keys = {plain(key): key for key in value}
    return next((keys[name] for name in names if name in keys), None)


def is_blank(value: object) -> bool:
    value = native(value)
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: object, name: str, limit: int = limits.TEXT_CHARACTERS) -> str:
    # A fast path: this runs for every cell, and nearly all are short ASCII text.
    if type(value) is str and value.isascii() and len(value) <= limit:
        return value
    if value is None or (value := native(value)) is None:
        return ""
    if not isinstance(value, _SCALAR):
        kind = "an object" if isinstance(value, Mapping) else f"of type {type(value).__name__}"
        raise UserError(f"{name} must be text, but is {kind}")
    text = str(value)
    limits.check(name, len(text), limit)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{name} holds half of a character (a lone surrogate)") from None
    return text


def as_list(value: object, name: str) -> list[object]:
    """A list's items. A single value is a list of one, and SQuAD's {"text": ...} is its text."""
    if value is None or (value := _unwrapped(value)) is None:
        return []
    items = value if isinstance(value, (list, tuple)) else [value]
    limits.check(name, len(items), limits.LIST_ITEMS, "items")
    return [*map(_unwrapped, items)]


def as_answer(value: object, name: str, limit: int = limits.TEXT_CHARACTERS) -> str:
    """One answer. A boolean is yes or no, and a list holds the spans of an answer with several."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    spans = (as_text(span, name, limit) for span in as_list(value, name))
    return SPAN_SEPARATOR.join(
        span.replace(SPAN_SEPARATOR, " ").strip() for span in spans if span.strip()
    )


def parse_cell(value: object, name: str) -> object:
    """The list or object that a table's cell spells out. Anything else is left as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    limits.check(name, len(text), limits.CONTEXT_CHARACTERS)
    try:
        if not _PRINTED_LIST.fullmatch(text):
            return JSON.decode(text)
        items = as_list(_PRINTED_ITEM.findall(text), name)
        return [_printed_item(str(item)) for item in items]
    except ValueError, SyntaxError, RecursionError:
        raise UserError(
            f"{name} {shown(text)} is not a list of at most {limits.LIST_ITEMS:,} items"
            ' in the form ["one", "two"]'
        ) from None


def _printed_item(item: str) -> object:
    if item.startswith("'"):
        with warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
            return ast.literal_eval(item)
    return JSON.decode(item) if item.startswith('"') else item


def _unwrapped(value: object) -> object:
    if type(value) is str:
        return value
    if isinstance(value, Mapping) and (key := key_among(value, TEXT_KEYS)) is not None:
        value = value[key]
    return native(value)
