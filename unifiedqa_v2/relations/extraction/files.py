"""The user's two files, of entities and of relations, and the file of values."""

import csv
import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TextIO, TypeVar

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.json_files import json_rows
from unifiedqa_v2.datasets.user_files.source import PlacedRow, error_at, read_lines
from unifiedqa_v2.datasets.user_files.tables import records
from unifiedqa_v2.datasets.user_files.values import as_list, as_text, shown
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.tables import inert
from unifiedqa_v2.progress import progress
from unifiedqa_v2.qa.example import PLACEHOLDER

MAX_TEMPLATES = 10_000

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_Parsed = TypeVar("_Parsed")
_Row = Mapping[str, object]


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

    return _parsed(path, entity, "entities")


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
    for name, templates in _parsed(path, relation, "relations"):
        count += len(templates)
        limits.check(path, count, MAX_TEMPLATES, "templates")
        found.setdefault(name, {}).update(dict.fromkeys(templates))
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


def _parsed(path: str, parse: Callable[[_Row], _Parsed], kind: str) -> Iterator[_Parsed]:
    place = ""
    for place, row in _rows(path):
        try:
            yield parse({key.strip().lower(): value for key, value in row.items()})
        except UserError as error:
            raise error_at(path, place, error) from None
    if not place:
        raise UserError(f"{path}: there are no {kind} in this file")


def _rows(path: str) -> Iterator[PlacedRow]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _DELIMITERS:
        limit = limits.JSON_CHARACTERS if suffix == ".json" else limits.LINE_CHARACTERS
        yield from json_rows(path, read_lines(path, limit))
        return
    header: Sequence[str] = ()
    for number, cells in records(path, read_lines(path), _DELIMITERS[suffix]):
        place = f"line {number}"
        if not any(map(str.strip, cells)):
            continue
        if not header:
            header = [cell.strip().lower() for cell in cells]
            if len(set(named := [*filter(None, header)])) < len(named):
                raise error_at(path, place, "two columns have the same name")
        elif len(cells) == len(header):
            yield place, dict(zip(header, cells, strict=True))
        else:
            cause = f"{len(cells)} cells under a header of {len(header)}"
            remedy = f"a cell that holds {_DELIMITERS[suffix]!r} needs double quotes around it"
            raise error_at(path, place, f"{cause}; {remedy}")


def _cell(row: _Row, name: str) -> object:
    if name not in row:
        raise UserError(f"there is no column named {name}, only {shown(', '.join(row))}")
    return row[name]


def _name(row: _Row, column: str) -> str:
    if name := as_text(_cell(row, column), f"the {column}").strip():
        return name
    raise UserError(f"the {column} is empty")
