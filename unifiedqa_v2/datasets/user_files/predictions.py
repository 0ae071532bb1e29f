"""Files of predictions beside their gold answers, for `uqa score`."""

import dataclasses
from collections.abc import Iterator, Mapping

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.choices import named_option, read_choices
from unifiedqa_v2.datasets.user_files.csv_files import CsvRow
from unifiedqa_v2.datasets.user_files.rows import check_index_base
from unifiedqa_v2.datasets.user_files.schema import Schema
from unifiedqa_v2.datasets.user_files.table_reader import read_table
from unifiedqa_v2.datasets.user_files.values import as_answer, as_list, as_text, parse_cell
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER

_PREDICTIONS = Schema("predictions", required=("prediction",))


@dataclasses.dataclass(frozen=True)
class PredictionWithGold:
    id: str
    text: str
    # Empty if the row is unlabelled.
    answers: tuple[str, ...]
    options: tuple[str, ...]


def read_predictions(
    path: str, *, with_options: bool, index_base: int | None = None
) -> Iterator[PredictionWithGold]:
    check_index_base(index_base)
    return read_table(path, _PREDICTIONS, lambda row, _: _prediction(row, with_options, index_base))


def _prediction(
    cells: Mapping[str, object], with_options: bool, index_base: int | None
) -> PredictionWithGold:
    row = _PREDICTIONS.by_field(cells)
    if "prediction" not in row:
        raise UserError("the key prediction is missing")
    if "answers" not in row and "answer" not in row:
        raise UserError("the key answers is missing")
    if isinstance(cells, CsvRow):
        answer, listed = (str(row.get(key, "")).strip() or None for key in ("answer", "answers"))
        row |= {"answer": answer, "answers": parse_cell(listed, "answers")}
    given = _given_answers(row)
    choices = read_choices(row.get("options") if with_options else None)
    if not with_options:
        answers = [_scored(answer, "an answer") for answer in given]
    elif choices.texts:
        answers = [named_option(answer, choices, index_base) for answer in given]
    else:
        raise UserError("this metric needs options")
    # `uqa answer` writes an abstention as null.
    text = NO_ANSWER if row["prediction"] is None else _scored(row["prediction"], "the prediction")
    return PredictionWithGold(as_text(row.get("id"), "the id"), text, tuple(answers), choices.texts)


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
