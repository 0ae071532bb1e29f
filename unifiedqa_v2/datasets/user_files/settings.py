"""What a user may say about a file: the flags that every command which reads one takes."""

import dataclasses
import io
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

from unifiedqa_v2.datasets.user_files.values import shown
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Format

# As `{"options": ["a", "b"]}`, or as the flags are written: `["options=a,b"]`.
ColumnNames = Mapping[str, str | Sequence[str] | None] | Sequence[str] | str
# Not a column: the one key of a JSON document, or sheet of a workbook, to read.
ROWS = "rows"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileSettings:
    # From a field to its columns, with commas between. Empty: the file has no such column.
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    encoding: str | None = None
    skip_bad_rows: bool = False

    # The rest are for questions alone.
    index_base: int | None = None
    # Of the rows that declare none and have no options.
    format: Format | None = None
    # The columns that a run was trained with. Each serves where the file has it.
    remembered: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Columns to carry through to the answers.
    keep: Sequence[str] = ()
    # False where the questions are only to be answered.
    with_answers: bool = True

    def __post_init__(self) -> None:
        if self.index_base not in (None, 0, 1):
            raise UserError(f"--index-base must be 0 or 1, not {self.index_base}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError, ValueError:
            raise UserError(f"there is no text encoding {shown(self.encoding)}") from None

    def check_fields(self, fields: Collection[str]) -> None:
        for field in self.columns:
            if field not in (*fields, ROWS):
                raise UserError(f"--column takes {', '.join(fields)} or {ROWS}, not {shown(field)}")

    def only(self, fields: Collection[str]) -> FileSettings:
        """For one of the several files that a command reads."""
        own = {field: names for field, names in self.columns.items() if field in fields}
        return dataclasses.replace(self, columns=own)


def column_names(given: ColumnNames | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for field, names in given.items() if isinstance(given, Mapping) else _pairs(given or ()):
        parts = [names] if isinstance(names, str | int) else names or ()
        if (field := field.strip().lower()) in found:
            raise UserError(f"--column {field} is given twice; put commas between several columns")
        found[field] = ",".join(map(str, parts)).strip()
    return found


def as_flags(columns: Mapping[str, str]) -> str:
    """Ready to paste into a shell."""
    flags = " ".join(f"--column {shlex.quote(f'{x}={names}')}" for x, names in columns.items())
    # A header may be wrapped over two lines. Its name matches with a space there too.
    return "".join(x if x.isprintable() else " " for x in flags)


def _pairs(flags: Sequence[str]) -> Iterable[tuple[str, str]]:
    for flag in [flags] if isinstance(flags, str) else flags:
        field, equals, names = str(flag).partition("=")
        if not equals:
            raise UserError(
                f"write --column FIELD=NAME, such as question=prompt, not {shown(flag)}"
            )
        yield field, names
