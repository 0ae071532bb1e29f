"""A user's own questions, from any of the files and layouts in docs/files.md."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence

from unifiedqa_v2.datasets.user_files.bad_rows import good_rows
from unifiedqa_v2.datasets.user_files.laid_out import laid_out_examples
from unifiedqa_v2.datasets.user_files.paths import Row
from unifiedqa_v2.datasets.user_files.question_schema import QuestionSchema
from unifiedqa_v2.datasets.user_files.questions import examples_of
from unifiedqa_v2.datasets.user_files.settings import ColumnNames, FileSettings, column_names
from unifiedqa_v2.datasets.user_files.table_reader import placed_rows
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import Example, Format


def read_examples(
    path: str | os.PathLike[str],
    *,
    columns: ColumnNames | None = None,
    index_base: int | None = None,
    format: Format | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    keep: Sequence[str] = (),
) -> Iterator[Example]:
    """Streams a file's examples. Bad rows raise UserError, which names the file and the lines.

    The arguments are the flags of the same names, with `columns` as `{"question": "prompt"}`.
    """
    settings = FileSettings(
        columns=column_names(columns),
        index_base=index_base,
        format=format,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
        keep=[keep] if isinstance(keep, str) else keep,
    )
    return read_questions(os.fspath(path), settings)


def read_questions(path: str, settings: FileSettings) -> Iterator[Example]:
    schema = QuestionSchema().with_settings(settings)
    laid_out = functools.partial(laid_out_examples, path, format=settings.format)
    return good_rows(path, schema, examples_of(placed_rows(path, schema, laid_out), schema))


def examples_from_rows(rows: Iterable[Row | Example], settings: FileSettings) -> Iterator[Example]:
    """Rows that are already in memory, or on their way, with the columns of a file."""
    placed = ((f"question {number}", row) for number, row in enumerate(rows, 1))
    for place, example in examples_of(placed, QuestionSchema().with_settings(settings)):
        if isinstance(example, UserError):
            raise type(example)(f"{place}: {example}")
        yield example
