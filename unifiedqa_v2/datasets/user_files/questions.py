"""A stream of rows as questions: understands their columns first, and their answers as it goes."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.bad_rows import Misread, warn_once
from unifiedqa_v2.datasets.user_files.columns import Columns, match_columns
from unifiedqa_v2.datasets.user_files.doubts import doubt_about
from unifiedqa_v2.datasets.user_files.golds import GoldColumn, Kind
from unifiedqa_v2.datasets.user_files.paths import Row, listed
from unifiedqa_v2.datasets.user_files.question_schema import QuestionSchema
from unifiedqa_v2.datasets.user_files.rows import KEEP_ALL, Draft, draft_of
from unifiedqa_v2.datasets.user_files.table_reader import check_sample, with_sample
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example

_MOST_SHAPES = 1000


def examples_of(
    rows: Iterator[tuple[str, Row | Example | UserError]], schema: QuestionSchema
) -> Iterator[tuple[str, Example | UserError]]:
    """A row is held back only while later ones may still settle what its answer means."""
    sample, rows = with_sample(rows)
    shapes, column = _Shapes(schema, sample), GoldColumn(schema.settings.index_base)
    waiting = collections.deque[tuple[str, Draft | Example | UserError]]()

    def finished() -> tuple[str, Example | UserError]:
        place, item = waiting.popleft()
        try:
            return place, item.finished(column) if isinstance(item, Draft) else item
        except UserError as error:
            return place, error

    def is_open(item: object) -> bool:
        return isinstance(item, Draft) and any(map(column.is_open, item.golds))

    for number, (place, row) in enumerate(rows, 1):
        if isinstance(row, (Example, UserError)):
            waiting.append((place, row))
        else:
            try:
                columns = shapes.columns_of(row)
                draft = draft_of(row, columns, str(number), schema.settings)
                column.observe(draft.golds, Kind.LABEL if "label" in columns.fields else None)
                waiting.append((place, draft))
            except UserError as error:
                waiting.append((place, error))
        while waiting and (len(waiting) > limits.ROWS_AHEAD or not is_open(waiting[0][1])):
            yield finished()
    while waiting:
        yield finished()


class _Shapes:
    """The rows of a JSON file need not all have the same keys."""

    def __init__(self, schema: QuestionSchema, sample: Sequence[Row]) -> None:
        self._schema = schema
        self._sample = sample
        self._known: dict[tuple[str, ...], Columns] = {}
        self._remembered = dict(schema.settings.remembered)

    def columns_of(self, row: Row) -> Columns:
        if not isinstance(row, (dict, Mapping)):
            kind = type(row).__name__
            raise UserError(f"a row must map column names to values, but is of type {kind}")
        if columns := self._known.get(tuple(row)):
            return columns
        if not self._known and self._sample:
            self._check_names()
            # The fullest first, since an unlabelled row cannot show that `answers` are options.
            fullest = max(self._sample, key=len)
            if not self._schema.missing(fullest):
                self._understand(fullest)
        return self._known.get(tuple(row)) or self._understand(row)

    def _check_names(self) -> None:
        kept = ",".join(name for name in self._schema.settings.keep if name != KEEP_ALL)
        check_sample(self._schema.named, self._sample)
        check_sample({"": kept}, self._sample, flag="--keep")

    def _understand(self, row: Row) -> Columns:
        schema, shape = self._schema, tuple(row)
        alike = [other for other in self._sample if tuple(other) == shape] or [row]
        schema.check_header(shape)
        settings = dataclasses.replace(schema.settings, remembered=self._remembered)
        columns = match_columns(alike, schema.named, self._remembered)
        if self._known and not {"question", "chat"} & columns.fields.keys():
            raise UserError(f"no column is named question; found {listed(row) or 'none'}")
        if doubt := doubt_about(alike, schema.named, settings):
            raise Misread(doubt)
        if columns.fields.get("options") == (("answers",),):
            self._remembered.setdefault("options", "answers")
        keep = schema.settings.keep
        if KEEP_ALL not in keep and (unused := [x for x in columns.unused(row) if x not in keep]):
            warn_once(f"Ignoring the columns {listed(unused)}")
        if len(self._known) == _MOST_SHAPES:
            self._known.popitem()
        self._known[shape] = columns
        return columns
