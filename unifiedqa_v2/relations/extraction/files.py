"""The user's two files, of entities and of relations, and the file of values."""

import csv
import dataclasses
import itertools
import json
import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TextIO, TypeVar

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.json_files import json_rows
from unifiedqa_v2.datasets.user_files.source import Line, PlacedRow, error_at, read_lines
from unifiedqa_v2.datasets.user_files.tables import records
from unifiedqa_v2.datasets.user_files.values import as_list, as_text, shown
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.tables import inert
from unifiedqa_v2.qa.example import PLACEHOLDER
from unifiedqa_v2.runtime.progress import progress

MAX_TEMPLATES = 10_000

# Under any other suffix, the content decides.
_IS_JSON = {".json": True, ".jsonl": True, ".csv": False, ".tsv": False}
_DELIMITERS = ",\t;|"
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_LONGEST_HEADER = 100_000
_Parsed = TypeVar("_Parsed")
_Row = Mapping[str, object]

_log = logging.getLogger(__name__)


class Entity(NamedTuple):
    id: str
    name: str
    text: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fact:
    id: str
    entity: str
    relation: str
    value: str
    score: float
    # `text[start:end]` is the value.
    start: int
    end: int
    # The templates that gave it.
    votes: int


def read_entities(path: str) -> Iterator[Entity]:
    """Rows of `entity`, `text` and perhaps `id`, which is otherwise the row's number."""
    numbers = itertools.count(1)

    def entity(row: _Row) -> Entity:
        number = str(next(numbers))
        text = as_text(_cell(row, "text"), "the text", limits.CONTEXT_CHARACTERS)
        return Entity(as_text(row.get("id"), "the id") or number, _name(row, "entity"), text)

    return _parsed(path, ("entity", "text"), entity)


def read_relations(path: str) -> dict[str, list[str]]:
    """Rows of `relation` and `template`. In JSON, `template` may be a list."""

    def relation(row: _Row) -> tuple[str, list[str]]:
        given = as_list(_cell(row, "template"), "template") or [""]
        templates = [as_text(template, "the template").strip() for template in given]
        for template in templates:
            if PLACEHOLDER not in template:
                raise UserError(
                    f"the template {shown(template)} has no {PLACEHOLDER} to stand for the entity"
                )
        return _name(row, "relation"), templates

    # A template that is listed twice gets one vote.
    found: dict[str, dict[str, None]] = {}
    count = 0
    for name, templates in _parsed(path, ("relation", "template"), relation):
        count += len(templates)
        limits.check(path, count, MAX_TEMPLATES, "templates")
        found.setdefault(name, {}).update(dict.fromkeys(templates))
    spellings: dict[str, str] = {}
    for name in found:
        first = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if first != name:
            _log.warning("%s: %r and %r are two relations, which vote apart", path, first, name)
    return {name: list(templates) for name, templates in found.items()}


def with_progress(entities: Iterable[Entity], total: int | None, shown: bool) -> Iterator[Entity]:
    with progress("Extracting", total, shown=shown) as show:
        for done, entity in enumerate(entities):
            show(done, "")
            yield entity


def write_facts(facts: Iterable[Fact], file: TextIO, as_csv: bool) -> None:
    if as_csv:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(field.name for field in dataclasses.fields(Fact))
        table.writerows(map(inert, vars(fact).values()) for fact in facts)
    else:
        for fact in facts:
            print(json.dumps(vars(fact), ensure_ascii=False), file=file)


def _parsed(
    path: str, columns: Sequence[str], parse: Callable[[_Row], _Parsed]
) -> Iterator[_Parsed]:
    place = ""
    for place, row in _rows(path, columns):
        try:
            yield parse({key.strip().lower(): value for key, value in row.items()})
        except UserError as error:
            raise error_at(path, place, error) from None
    if not place:
        raise UserError(f"{path}: there are no rows of {' and '.join(columns)} in this file")


def _rows(path: str, columns: Sequence[str]) -> Iterator[PlacedRow]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _SPREADSHEETS:
        raise UserError(f"{path}: spreadsheets cannot be read; save the sheet as CSV (UTF-8)")
    lines = read_lines(
        path, limits.JSON_CHARACTERS if suffix == ".json" else limits.LINE_CHARACTERS
    )
    # The file is read only once, so that it may be a pipe.
    lines = itertools.dropwhile(lambda line: line[1].isspace(), lines)
    if first := next(lines, None):
        is_json = _IS_JSON.get(suffix, first[1].lstrip().startswith(("{", "[")))
        lines = itertools.chain([first], lines)
        yield from json_rows(path, lines) if is_json else _table_rows(path, lines, columns)


def _table_rows(path: str, lines: Iterator[Line], columns: Sequence[str]) -> Iterator[PlacedRow]:
    header, delimiter = _take_header(path, lines, columns)
    for number, cells in records(path, lines, delimiter):
        # The header comes again where files were joined.
        if not any(map(str.strip, cells)) or _names(cells) == header:
            continue
        if set(_names(cells)) == set(header):
            raise error_at(path, f"line {number}", "the header comes again, in another order")
        if len(cells) != len(header):
            cause = f"{len(cells)} cells under a header of {len(header)}"
            remedy = f"a cell that holds {delimiter!r} needs double quotes around it"
            raise error_at(path, f"line {number}", f"{cause}; {remedy}")
        yield f"line {number}", dict(zip(header, cells, strict=True))


def _take_header(path: str, lines: Iterator[Line], columns: Sequence[str]) -> tuple[list[str], str]:
    """Reads up to the line that names the columns. Gives its names and its delimiter."""
    above: list[str] = []
    for number, line in itertools.islice(lines, limits.LINES_ABOVE_HEADER + 1):
        for delimiter in _DELIMITERS:
            cells = csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
            if set(columns) <= set(header := _names(next(cells, []))):
                if len(set(named := [*filter(None, header)])) < len(named):
                    raise error_at(path, f"line {number}", "two columns have the same name")
                if above:
                    _log.warning("%s: skipping what is above the header in line %d", path, number)
                return header, delimiter
        above.append(line.strip())
    wanted = " and ".join(columns)
    raise UserError(f"{path}: no header names the columns {wanted}; it starts {shown(above[0])}")


def _names(cells: Iterable[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _cell(row: _Row, name: str) -> object:
    if name not in row:
        raise UserError(f"there is no column named {name}, only {shown(', '.join(row))}")
    return row[name]


def _name(row: _Row, column: str) -> str:
    if name := as_text(_cell(row, column), f"the {column}").strip():
        return name
    raise UserError(f"the {column} is empty")
