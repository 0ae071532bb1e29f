"""Files of predictions beside their gold answers, for `uqa score`."""

import dataclasses
from collections.abc import Iterator, Mapping

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.choices import named_option, read_choices
from unifiedqa_v2.datasets.user_files.json_files import json_rows
from unifiedqa_v2.datasets.user_files.rows import check_index_base
from unifiedqa_v2.datasets.user_files.source import error_at, read_lines
from unifiedqa_v2.datasets.user_files.values import as_answer, as_list, as_text
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER


@dataclasses.dataclass(frozen=True)
class Prediction:
    id: str
    text: str
    # Empty: unlabelled.
    answers: tuple[str, ...]
    options: tuple[str, ...]


def read_predictions(
    path: str, *, with_options: bool, index_base: int | None = None
) -> Iterator[Prediction]:
    check_index_base(index_base)
    place = ""
    for place, row in json_rows(path, read_lines(path)):
        try:
            yield _prediction(row, with_options, index_base)
        except UserError as error:
            raise error_at(path, place, error) from None
    if not place:
        raise UserError(f"{path}: there are no predictions in this file")


def _prediction(
    row: Mapping[str, object], with_options: bool, index_base: int | None
) -> Prediction:
    row = {key.strip().lower(): value for key, value in row.items()}
    if "prediction" not in row:
        raise UserError("the key prediction is missing")
    if "answers" not in row and "answer" not in row:
        raise UserError("the key answers is missing")
    given = as_list(row.get("answer"), "the answer") + as_list(row.get("answers"), "answers")
    given = [answer for answer in given if answer is not None]

    choices = read_choices(row.get("options") if with_options else None)
    if not with_options:
        answers = [_scored(answer, "an answer") for answer in given]
    elif choices.texts:
        answers = [named_option(answer, choices, index_base) for answer in given]
    else:
        raise UserError("this metric needs options")
    # `uqa answer` writes an abstention as null.
    text = NO_ANSWER if row["prediction"] is None else _scored(row["prediction"], "the prediction")
    return Prediction(as_text(row.get("id"), "the id"), text, tuple(answers), choices.texts)


def _scored(value: object, name: str) -> str:
    # In text, a tab already separates spans, as in the answers that `uqa show` writes.
    text = as_text(value, name) if isinstance(value, str) else as_answer(value, name)
    limits.check(name, len(text), limits.SCORED_CHARACTERS)
    return text
