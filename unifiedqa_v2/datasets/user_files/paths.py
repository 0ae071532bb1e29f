"""Columns' names, and dotted paths to the values inside them."""

import contextlib
import re
from collections.abc import Iterable, Mapping

from unifiedqa_v2.datasets.user_files.values import native, parse_cell, plain, shown
from unifiedqa_v2.errors import UserError

# A column, then any keys or positions within it.
Path = tuple[str, ...]
Row = Mapping[str, object]

_MOST_LISTED = 12


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def listed(names: Iterable[object]) -> str:
    texts = [shown(name) for name in names]
    return ", ".join(texts[:_MOST_LISTED]) + ", ..." * (len(texts) > _MOST_LISTED)


def resolve(written: str, names: Iterable[str]) -> list[Path | None]:
    """The paths in `a,b.c`, or None for one that is not among the columns.

    A column's own name may hold commas and dots.
    """
    exact = {str(name): name for name in names}
    loose = {plain(name): name for name in exact.values() if plain(name)}

    def path(text: str) -> Path | None:
        first, *rest = (part.strip() for part in text.split("."))
        if text in exact:
            return (exact[text],)
        for column, within in [(first, rest), (text, [])]:
            if (name := exact.get(column, loose.get(plain(column)))) is not None:
                return (name, *within)
        return None

    parts = [written] if written in exact else written.split(",")
    return [path(part.strip()) for part in parts]


def select(value: object, path: Path) -> object:
    """None where the path leads nowhere. In a list, a key gives its value in every item."""
    for depth, key in enumerate(path):
        if type(value) is not dict:
            with contextlib.suppress(UserError):
                value = native(parse_cell(value, key))
        if isinstance(value, Mapping):
            value = value.get(key)
        elif not isinstance(value, list | tuple):
            return None
        elif re.fullmatch("[0-9]{1,9}", key):
            value = value[int(key)] if int(key) < len(value) else None
        else:
            return [select(item, path[depth:]) for item in value if isinstance(item, Mapping)]
    return value


def check_named(columns: Mapping[str, str], rows: Iterable[Row], flag: str) -> None:
    """Each column that the user named must be in one of the rows."""
    rows = list(rows)
    for field, written in columns.items():
        absent = None
        for row in rows if written else ():
            parts = zip(written.split(","), resolve(written, row), strict=False)
            lacking = {part for part, path in parts if not _leads_somewhere(row, path)}
            absent = lacking if absent is None else absent & lacking
        if absent:
            found = listed(dict.fromkeys(name for row in rows for name in row))
            raise UserError(f"{flag}{field}: there is no column {shown(min(absent))} in {found}")


def _leads_somewhere(row: Row, path: Path | None) -> bool:
    if path is None or len(path) == 1:
        return path is not None
    value = select(row, path)
    return any(item is not None for item in (value if isinstance(value, list) else [value]))
