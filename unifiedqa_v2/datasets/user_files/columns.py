"""Which column of a question's row holds what."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.evidence import ANSWER_FIELDS
from unifiedqa_v2.datasets.user_files.layouts import LAYOUTS, Layout
from unifiedqa_v2.datasets.user_files.paths import Path, Row, dotted, listed, resolve, select
from unifiedqa_v2.datasets.user_files.values import plain, shown
from unifiedqa_v2.errors import UserError

# Several columns stand in order, with None where a letter or a number is skipped.
Paths = tuple[Path | None, ...]

_SUFFIXES = {"#": "[0-9]{1,3}", "@": "[a-z]", "*": "[0-9]{1,3}|[a-z]"}
_SERIES = re.compile(r"(.*?)([0-9]{1,3}|[a-z])")
# After a gap, a later letter such as the `n` of a count, or the `s` of `options`, is no option.
_LAST_AFTER_A_GAP = 8


@dataclasses.dataclass(frozen=True)
class Columns:
    fields: Mapping[str, Paths]

    def cells(self, row: Row) -> dict[str, object]:
        whole, others = self._parts
        cells = {field: row[name] for field, name in whole}
        return cells | {field: cell_at(row, paths) for field, paths in others} if others else cells

    @functools.cached_property
    def _parts(self) -> tuple[list[tuple[str, str]], list[tuple[str, Paths]]]:
        """The fields that are one whole column, which is quick to read, and the others."""
        whole = {
            x: y[0][0] for x, y in self.fields.items() if len(y) == 1 and y[0] and not y[0][1:]
        }
        return [*whole.items()], [item for item in self.fields.items() if item[0] not in whole]

    def unused(self, row: Row) -> list[str]:
        used = {path[0] for paths in self.fields.values() for path in paths if path}
        return [name for name in row if name not in used and plain(name)]


def written(paths: Paths) -> str:
    """As `--column` takes them."""
    return ",".join(dotted(path) for path in paths if path)


def cell_at(row: Row, paths: Paths) -> object:
    if len(paths) > 1:
        return [path and select(row, path) for path in paths]
    return paths[0] and (row.get(paths[0][0]) if len(paths[0]) == 1 else select(row, paths[0]))


def match_columns(
    rows: Sequence[Row], named: Mapping[str, str], remembered: Mapping[str, str] | None = None
) -> Columns:
    """For rows that all have the same columns. The user's names come first, then the layouts."""
    limits.check("the row", len(rows[0]), limits.COLUMNS, "columns")
    found: dict[str, Paths] = {}
    for field, written in (remembered or {}).items():
        if written and all(paths := resolve(written, rows[0])) and field not in named:
            found[field] = tuple(paths)
    for field, written in named.items():
        if written and any(paths := resolve(written, rows[0])):
            found = {other: x for other, x in found.items() if other in named or x != (*paths,)}
            found[field] = tuple(paths)
    closed = {*named, *(["option_columns"] if "options" in named or "options" in found else ())}
    if any(map(named.get, ANSWER_FIELDS)):
        closed |= ANSWER_FIELDS
    if all(str(name).isdigit() for name in rows[0]):
        closed.add("option_columns")  # Without a header, 1, 2 and 3 are not the options' names.
    if "options" in closed:
        closed.add("distractors")
    if "distractors" in found:
        closed |= {"options", "option_columns"}
    free = free_paths(rows, found)
    for layout in LAYOUTS:
        if new := _served(layout, rows, found, free, closed):
            found |= new
            free = free_paths(rows, found)
    return Columns(found)


def free_paths(rows: Sequence[Row], found: Mapping[str, Paths]) -> dict[str, Path]:
    """By plain name, the columns and the keys of their objects that no field has taken."""
    taken = {path for paths in found.values() for path in paths if path}
    free: dict[str, Path] = {}
    for name in rows[0]:
        values = (x[0] if isinstance(x := row[name], list) and x else x for row in rows)
        inner = next((value for value in values if isinstance(value, Mapping)), {})
        if (name,) not in taken and len(inner) <= limits.LIST_ITEMS:
            free[plain(name)] = (name,)
            free |= {plain(name) + plain(key): (name, key) for key in inner if plain(key)}
    return {name: path for name, path in free.items() if name and path not in taken}


def check_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in filter(field_of, names):
        if plain(name) in seen:
            raise UserError(f"there are two columns named {shown(name)}")
        seen.add(plain(name))


def field_of(name: object) -> str | None:
    """A field that a column of this name may hold."""
    known, series = _known_names()
    is_option = series.fullmatch(plain(name)) and not plain(name).isdigit()
    return known.get(plain(name)) or ("options" if is_option else None)


def series_of(stem: str, suffix: str, free: Mapping[str, Path]) -> Paths:
    """Columns such as option1, option2 and option3."""
    by_position: dict[int, Path] = {}
    for name, path in free.items():
        if name.startswith(stem) and re.fullmatch(_SUFFIXES[suffix], end := name[len(stem) :]):
            position = int(end) if end.isdigit() else ord(end) - ord("a") + 1
            if position in by_position:
                both = listed(map(dotted, [by_position[position], path]))
                raise UserError(f"{both} name the same option")
            by_position[position] = path
    first = 0 if 0 in by_position else 1
    last = max((at for at in by_position if at <= _LAST_AFTER_A_GAP), default=0)
    while last + 1 in by_position:
        last += 1
    paths = tuple(map(by_position.get, range(first, last + 1)))
    return paths if sum(map(bool, paths)) > 1 and any(paths[:2]) else ()


def stems(names: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(match[1] for name in names if (match := _SERIES.fullmatch(name)))]


def _served(
    layout: Layout,
    rows: Sequence[Row],
    found: Mapping[str, Paths],
    free: Mapping[str, Path],
    closed: set[str],
) -> dict[str, Paths]:
    """The fields that the layout adds."""
    wanted = [field for field in layout.names if field not in found]
    if not wanted or not closed.isdisjoint(wanted):
        return {}
    first, *others = wanted
    new = {field: next(iter(_candidates(layout.names[field], free)), ()) for field in others}
    for paths in _candidates(layout.names[first], free) if all(new.values()) else ():
        trial = {**found, **new, first: paths}
        if not layout.fits or layout.fits(
            {field: [cell_at(row, at) for row in rows] for field, at in trial.items()}
        ):
            return new | {first: paths}
    return {}


def _candidates(names: str, free: Mapping[str, Path]) -> list[Paths]:
    found = []
    for name in names.split():
        if name[-1] in _SUFFIXES:
            found.append(series_of(plain(name), name[-1], free))
        elif all(paths := tuple(free.get(plain(part)) for part in name.split("+"))):
            found.append(paths)
    return [*filter(None, found)]


@functools.cache
def _known_names() -> tuple[dict[str, str], re.Pattern[str]]:
    names = [(x, field) for y in LAYOUTS for field, xs in y.names.items() for x in xs.split()]
    series = [f"{plain(x)}(?:{_SUFFIXES[x[-1]]})" for x, _ in names if x[-1] in _SUFFIXES]
    known = {plain(x): field for x, field in reversed(names) if x[-1] not in _SUFFIXES}
    return known, re.compile("|".join(series))
