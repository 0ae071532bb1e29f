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
    return Prediction(as_text(row.get("id"), "the id"), text, tuple(answers), choices.texts)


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
