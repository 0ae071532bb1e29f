"""Files of predictions beside their gold answers, for `uqa score`."""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Mapping

from unifiedqa_v2.datasets.user_files import limits, read_questions
from unifiedqa_v2.datasets.user_files.choices import read_choices
from unifiedqa_v2.datasets.user_files.csv_files import CsvRow
from unifiedqa_v2.datasets.user_files.golds import GoldColumn, read_golds
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.settings import FileSettings
from unifiedqa_v2.datasets.user_files.table_reader import read_table
from unifiedqa_v2.datasets.user_files.values import (
    as_answer,
    as_list,
    as_text,
    is_blank,
    parse_cell,
    shown,
)
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER

_PREDICTIONS = Schema("predictions", ("prediction",), ("answer", "answers", "options", "id"))
_ANSWERS = Schema("answers", required=("id", "answer"))


@dataclasses.dataclass(frozen=True)
class PredictionWithGold:
    id: str
    text: str
    # Empty if the row is unlabelled.
    answers: tuple[str, ...]
    options: tuple[str, ...]


def read_predictions(
    path: str, *, with_options: bool | None, settings: FileSettings | None = None
) -> Iterator[PredictionWithGold]:
    """With None, options are read where a row has them."""
    schema = _PREDICTIONS.with_settings(settings or FileSettings())
    column = GoldColumn(schema.settings.index_base)
    return read_table(path, schema, lambda row, _: _prediction(row, schema, with_options, column))


def read_answers(path: str, gold: str, settings: FileSettings) -> Iterator[PredictionWithGold]:
    """The output of `uqa answer`, joined by id to the file `gold`, which `settings` describe."""
    waiting = collections.defaultdict[str, collections.deque](collections.deque)
    for example in read_questions(gold, settings):
        waiting[example.id].append((example.answers, example.options))

    def joined(cells: Mapping[str, object], _: int) -> PredictionWithGold:
        if missing := _ANSWERS.missing(cells):
            raise UserError(f"the key {missing[0]} is missing")
        row = _ANSWERS.by_field(cells)
        if not waiting[id := as_text(row["id"], "the id")]:
            raise UserError(f"{gold} has no question left with the id {shown(id)}")
        text = NO_ANSWER if is_blank(row["answer"]) else _scored(row["answer"], "the answer")
        return PredictionWithGold(id, text, *waiting[id].popleft())

    skipping = FileSettings(skip_bad_rows=settings.skip_bad_rows)
    yield from read_table(path, _ANSWERS.with_settings(skipping), joined)
    if unanswered := sum(map(len, waiting.values())):
        logging.getLogger(__name__).warning(
            "%d questions of %s are not in %s, and do not count", unanswered, gold, path
        )


def _prediction(
    cells: Mapping[str, object], schema: Schema, with_options: bool | None, column: GoldColumn
) -> PredictionWithGold:
    row = schema.by_field(cells)
    if "prediction" not in row:
        hint = "; for the output of `uqa answer`, add --gold with the file of questions"
        raise UserError("the key prediction is missing" + hint * ("generated" in row))
    if "answers" not in row and "answer" not in row:
        raise UserError("the key answers is missing")
    if isinstance(cells, CsvRow):
        answer, listed = (_stripped(row.get(key)) for key in ("answer", "answers"))
        row |= {"answer": answer, "answers": parse_cell(listed, "answers")}
    given = _given_answers(row)
    choices = read_choices(None if with_options is False else row.get("options"))
    if choices.texts:
        golds = read_golds(given, choices)
        column.observe(golds)
        answers = [*map(column.option, golds)]
    elif with_options:
        raise UserError("this metric needs options")
    else:
        answers = [_scored(answer, "an answer") for answer in given]
    # `uqa answer` writes an abstention as null.
    text = NO_ANSWER if row["prediction"] is None else _scored(row["prediction"], "the prediction")
    return PredictionWithGold(as_text(row.get("id"), "the id"), text, tuple(answers), choices.texts)


def _stripped(cell: object) -> object:
    if isinstance(cell, list):
        return [*map(_stripped, cell)]
    return cell.strip() or None if isinstance(cell, str) else cell


def _given_answers(row: Mapping[str, object]) -> list[object]:
    single, listed = (
        [answer for answer in as_list(row.get(key), key) if answer is not None]
        for key in ("answer", "answers")
    )
    # `uqa answer` writes its prediction as `answer`. Taken for a gold, it would always match.
    if listed and any(answer not in listed for answer in single):
        raise UserError("answer is not among answers; give the gold answers under one key")
    # Hugging Face's {"text": []} is an unanswerable question, as in a file of questions.
    return listed or single or ([NO_ANSWER] if isinstance(row.get("answers"), Mapping) else [])


def _scored(value: object, name: str) -> str:
    # In text, a tab already separates spans, as in the answers that `uqa show` writes.
    read = as_text if isinstance(value, str) else as_answer
    text = read(value, name, limits.SCORED_CHARACTERS)
    limits.check(name, len(text), limits.SCORED_CHARACTERS)
    return text
