"""What the table reader needs to know about one kind of row, such as questions or entities."""

import dataclasses
from collections.abc import Iterable, Mapping

from unifiedqa_v2.datasets.user_files.values import shown
from unifiedqa_v2.errors import UserError


@dataclasses.dataclass(frozen=True)
class Schema:
    """By default a column holds the field of the same name, in any case."""

    # What messages call the rows, as in "there are no predictions in this file".
    noun: str
    # The fields by which a header, or a row in nested JSON, is recognised.
    required: tuple[str, ...]
    # Where files were joined, whether a later header is recognised in another case.
    header_repeats_in_any_case: bool = True

    def field_of(self, name: str) -> str | None:
        return name.strip().lower()

    def missing(self, names: Iterable[str]) -> list[str]:
        """The required fields that none of these columns holds."""
        found = set(map(self.field_of, names))
        return [field for field in self.required if field not in found]

    def check_header(self, names: tuple[str, ...]) -> None:
        seen = set()
        for field in filter(None, map(self.field_of, names)):
            if field in seen:
                raise UserError(f"there are two columns named {shown(field)}")
            seen.add(field)

    def class_column(self, names: tuple[str, ...]) -> str | None:
        """The column, if any, in which a Hugging Face ClassLabel stands for its name."""
        return None

    def by_field(self, row: Mapping[str, object]) -> dict[str, object]:
        return {field: cell for name, cell in row.items() if (field := self.field_of(name))}
