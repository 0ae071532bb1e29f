"""What the table reader needs to know about one kind of row, such as questions or entities."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from unifiedqa_v2.datasets.user_files.paths import Row, listed, resolve, select
from unifiedqa_v2.datasets.user_files.settings import ROWS, FileSettings, as_flags
from unifiedqa_v2.datasets.user_files.values import shown
from unifiedqa_v2.errors import UserError


@dataclasses.dataclass(frozen=True)
class Schema:
    """By default a column holds the field of the same name, in any case."""

    # What messages call the rows, as in "there are no predictions in this file".
    noun: str
    # The fields by which a header, or a row in nested JSON, is recognised.
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    # Where files were joined, whether a later header is recognised in another case.
    header_repeats_in_any_case: bool = True
    settings: FileSettings = dataclasses.field(default_factory=FileSettings)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.required + self.optional

    @functools.cached_property
    def named(self) -> dict[str, str]:
        """The columns that the user named."""
        return {field: names for field, names in self.settings.columns.items() if field != ROWS}

    def with_settings(self, settings: FileSettings) -> Self:
        settings.check_fields(self.fields)
        return dataclasses.replace(self, settings=settings)

    def field_of(self, name: str) -> str | None:
        return name.strip().lower()

    def missing(self, names: Iterable[str]) -> list[str]:
        """The required fields that none of these columns holds."""
        names = tuple(names)
        found = {*map(self.field_of, names)}
        found |= {field for field, given in self.named.items() if any(resolve(given, names))}
        return [field for field in self.required if field not in found]

    def surely_fits(self, names: Iterable[str]) -> bool:
        """False also where the required columns have names that may well mean something else."""
        return not self.missing(names)

    def is_one_row(self, value: Row) -> bool:
        """A quick test, which spares most objects the search for rows within them."""
        return type(value.get(self.required[0])) is str and not self.named

    def explain_missing(self, rows: Sequence[Row]) -> str:
        missing = self.missing(rows[0])
        flags = as_flags(dict.fromkeys(missing, "NAME"))
        found = listed(rows[0]) or "none"
        return f"no column is named {' or '.join(missing)}; found {found}. Pass {flags}"

    def check_header(self, names: tuple[str, ...]) -> None:
        seen = set()
        for field in filter(None, map(self.field_of, names)):
            if field in seen and field not in self.named:
                raise UserError(f"there are two columns named {shown(field)}")
            seen.add(field)

    def class_column(self, names: tuple[str, ...]) -> str | None:
        """The column, if any, in which a Hugging Face ClassLabel stands for its name."""
        return None

    def split(self, row: Row) -> Iterator[Row]:
        """The rows that one object stands for."""
        yield row

    def inherited(self, shared: Row, index: int, count: int) -> Row:
        """What one of the rows in a list takes from the object around it."""
        return shared

    def by_field(self, row: Mapping[str, object]) -> dict[str, object]:
        cells = {field: cell for name, cell in row.items() if (field := self.field_of(name))}
        for field, given in self.named.items():
            cells.pop(field, None)
            if given and any(paths := resolve(given, row)):
                values = [path and select(row, path) for path in paths]
                cells[field] = values if len(values) > 1 else values[0]
        return cells
