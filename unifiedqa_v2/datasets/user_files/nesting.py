"""Finds the rows within an object, at any depth. Each inherits what stands around it."""

from collections.abc import Iterator, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import Misread
from unifiedqa_v2.datasets.user_files.paths import Row, listed
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.settings import ROWS, as_flags
from unifiedqa_v2.datasets.user_files.source import PlacedRow
from unifiedqa_v2.datasets.user_files.values import plain, shown
from unifiedqa_v2.errors import UserError

# A list under one of these holds rows, even if it is empty or they are all bad.
_ROW_LISTS = ("data", "paragraphs", "qas", "questions", "examples", "items", "records", "rows")
_NOT_INHERITED = ("id", "version")
_SPLITS = ("train", "training", "dev", "val", "valid", "validation", "test")


def chosen_parts(names: Sequence[str], schema: Schema) -> Sequence[str]:
    """Which of a workbook's sheets, or a document's keys, to read."""
    if wanted := schema.settings.columns.get(ROWS):
        if wanted not in names:
            raise Misread(f"--column {ROWS}: there is no {shown(wanted)} in {listed(names)}")
        return [wanted]
    if len(splits := [name for name in names if plain(name) in _SPLITS]) > 1:
        flag = as_flags({ROWS: splits[0]})
        raise Misread(f"this holds the splits {listed(splits)}; choose one, as with {flag}")
    return names


def rows_within(place: str, value: object, schema: Schema, alone: bool) -> Iterator[PlacedRow]:
    """`alone` says that the value is the whole file, so that it should hold several rows."""
    if isinstance(value, dict) and not alone and schema.is_one_row(value):
        yield place, value
        return
    try:
        if isinstance(value, dict) and alone and schema.settings.columns.get(ROWS):
            others = {*_keys_with_rows(value, schema, 0)} - {*chosen_parts([*value], schema)}
            value = {key: item for key, item in value.items() if key not in others}
        yield from _rows(place, value, schema, {}, 0, alone)
    except UserError as error:
        yield place, error


def _rows(
    place: str, value: object, schema: Schema, inherited: Row, depth: int, alone: bool = False
) -> Iterator[PlacedRow]:
    if not isinstance(value, dict | list):
        yield place, UserError(f"expected a JSON object, but found {shown(value)}")
        return
    value = _as_object(value)
    row = {**inherited, **value} if inherited else value
    keys = _keys_with_rows(value, schema, depth)
    if alone and not keys and schema.missing(value):
        keys = _likeliest_keys(value)  # So that the message can name their columns.
    if not keys:
        parts = list(schema.split(row))
        for index, part in enumerate(parts):
            yield f"{place}, question {index + 1}" if parts[1:] else place, part
        return
    if depth == limits.NESTING:
        raise Misread(f"questions are nested over {limits.NESTING} levels deep")
    if not schema.settings.columns.get(ROWS):
        chosen_parts(keys, schema)
    own = {*keys, *_NOT_INHERITED}
    shared = {key: item for key, item in row.items() if key not in own}
    for key in keys:
        inner = f"{place}{'.' if depth else ', '}{key if key.isidentifier() else shown(key)}"
        if isinstance(items := value[key], dict):
            yield from _rows(inner, items, schema, shared, depth + 1)
            continue
        for index, item in enumerate(items):
            around = schema.inherited(shared, index, len(items))
            yield from _rows(f"{inner}[{index}]", item, schema, around, depth + 1)


def _keys_with_rows(value: dict, schema: Schema, depth: int) -> list[str]:
    keys = [key for key, item in value.items() if isinstance(item, dict | list)]
    if not keys:
        return []
    if schema.surely_fits(value):
        # A row may have a list of its own under a name like `examples`.
        keys = [key for key in keys if schema.surely_fits([key])]
        # Its question may be an object, as in `question.stem`.
        paths = (f"{x}.{y}" for x in keys if isinstance(value[x], dict) for y in value[x])
        keys = [] if schema.surely_fits(paths) else keys
    elif not schema.missing(value):
        keys = [key for key in keys if isinstance(value[key], list)]
    found = {key for key in keys if _holds_rows(value[key], schema, depth + 1)}
    # An object that resembles the rows beside it is a row, if a bad one.
    first: dict = next(
        (value[key] for key in keys if key in found and type(value[key]) is dict), {}
    )
    is_row = not schema.missing(value.keys() - _ROW_LISTS)
    return [
        key
        for key in keys
        if key in found
        or (len(found) > 1 and type(value[key]) is dict and first.keys() & value[key].keys())
        or (key in _ROW_LISTS and not is_row and _lists_objects(value[key], empty=True))
    ]


def _holds_rows(value: object, schema: Schema, depth: int) -> bool:
    if not isinstance(value, dict | list) or depth > 2 * limits.NESTING + 2:
        return False
    if isinstance(value, dict) and not schema.missing(value):
        return True
    items = value.values() if isinstance(value, dict) else value
    return any(_holds_rows(item, schema, depth + 1) for item in items)


def _likeliest_keys(value: dict) -> list[str]:
    if len(value) > 1 and all(isinstance(item, dict) for item in value.values()):
        return [*value]
    lists = [key for key, item in value.items() if _lists_objects(item)]
    return [max(lists, key=lambda key: len(value[key]))] if lists else []


def _lists_objects(value: object, empty: bool = False) -> bool:
    return isinstance(value, list) and (isinstance(value[0], dict) if value else empty)


def _as_object(value: dict | list) -> dict:
    """A row that is a list has numbered columns, like a table without a header."""
    return value if isinstance(value, dict) else {str(n): x for n, x in enumerate(value, 1)}
