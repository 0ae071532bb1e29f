"""The two files that `uqa relations extract` reads: entities, and relations with templates."""

import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.paths import listed
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.settings import ROWS, FileSettings
from unifiedqa_v2.datasets.user_files.table_reader import read_table
from unifiedqa_v2.datasets.user_files.values import as_list, as_text, shown
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import PLACEHOLDER
from unifiedqa_v2.runtime.progress import progress

MAX_TEMPLATES = 10_000

_ENTITIES = Schema("rows of entity and text", ("entity", "text"), optional=("id",))
_NAMES = Schema("rows of entity", ("entity",), optional=("text", "id"))
_RELATIONS = Schema("rows of relation and template", required=("relation", "template"))

_log = logging.getLogger(__name__)


class Entity(NamedTuple):
    id: str
    name: str
    text: str


def read_entities(
    path: str, settings: FileSettings | None = None, needs_text: bool = True
) -> Iterator[Entity]:
    """Rows of `entity`, `text` and perhaps `id`, which is otherwise the row's number."""
    if needs_text:
        return _read(path, _ENTITIES, settings, _entity)
    return _read(path, _NAMES, settings, lambda row, number: _entity({"text": "", **row}, number))


def read_relations(path: str, settings: FileSettings | None = None) -> dict[str, list[str]]:
    """Rows of `relation` and `template`. In JSON, `template` may be a list."""
    # A template that is listed twice gets one vote.
    found: dict[str, dict[str, None]] = {}
    count = 0
    for name, templates in _read(path, _RELATIONS, settings, _relation):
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


def _read[Item](
    path: str,
    schema: Schema,
    settings: FileSettings | None,
    parse: Callable[[Mapping[str, object], int], Item],
) -> Iterator[Item]:
    """One set of flags describes both files."""
    if settings:
        settings.check_fields(_ENTITIES.fields + _RELATIONS.fields)
        own = schema.fields if schema is _RELATIONS else (*schema.fields, ROWS)
        schema = schema.with_settings(settings.only(own))
    return read_table(path, schema, lambda cells, number: parse(schema.by_field(cells), number))


def _entity(row: Mapping[str, object], number: int) -> Entity:
    text = as_text(_cell(row, "text"), "the text", limits.CONTEXT_CHARACTERS)
    return Entity(as_text(row.get("id"), "the id") or str(number), _name(row, "entity"), text)


def _relation(row: Mapping[str, object], number: int) -> tuple[str, list[str]]:
    given = as_list(_cell(row, "template"), "template") or [""]
    templates = [as_text(template, "the template").strip() for template in given]
    for template in templates:
        if PLACEHOLDER not in template:
            raise UserError(
                f"the template {shown(template)} has no {PLACEHOLDER} to stand for the entity"
            )
    return _name(row, "relation"), templates


def _cell(row: Mapping[str, object], name: str) -> object:
    if name not in row:
        raise UserError(
            f"there is no column named {name}, only {listed(row)}; pass --column {name}=NAME"
        )
    return row[name]


def _name(row: Mapping[str, object], column: str) -> str:
    if name := as_text(_cell(row, column), f"the {column}").strip():
        return name
    raise UserError(f"the {column} is empty")
