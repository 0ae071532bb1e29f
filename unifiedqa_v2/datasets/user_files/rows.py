"""From one row's cells, whatever file they came from, to an Example."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from unifiedqa_v2.datasets.user_files import limits
from unifiedqa_v2.datasets.user_files.choices import (
    NO_CHOICES,
    Choices,
    read_choices,
    split_cell,
    split_off_options,
    with_distractors,
)
from unifiedqa_v2.datasets.user_files.columns import Columns, written
from unifiedqa_v2.datasets.user_files.contexts import read_chat, read_context
from unifiedqa_v2.datasets.user_files.golds import Gold, GoldColumn, agreed, read_golds
from unifiedqa_v2.datasets.user_files.paths import Row, dotted, resolve, select
from unifiedqa_v2.datasets.user_files.settings import FileSettings
from unifiedqa_v2.datasets.user_files.values import (
    BOOLEAN_WORDS,
    SpelledNumber,
    as_answer,
    as_list,
    as_text,
    is_blank,
    native,
    parse_cell,
    shown,
)
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER, Example, Format
from unifiedqa_v2.qa.formats import format_named, guess_format

KEEP_ALL = "*"

_STANDARD_SPELLING = {word.lower(): word for word in ("yes", "no", NO_ANSWER)} | BOOLEAN_WORDS
_TRUE, _FALSE = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0", "")


class Draft(NamedTuple):
    """An example's fields, and any answers that wait for their column to be understood."""

    fields: dict[str, Any]
    golds: Sequence[Gold]

    def finished(self, column: GoldColumn) -> Example:
        if self.golds:
            self.fields["answers"] = _distinct(map(column.option, self.golds))
        return Example(**self.fields)


def draft_of(row: Row, columns: Columns, default_id: str, settings: FileSettings) -> Draft:
    cells = columns.cells(row)
    if "chat" in cells:
        cells = read_chat(cells["chat"]) | cells
    parts = (
        cells["question"]
        if len(columns.fields.get("question", ())) > 1
        else [cells.get("question")]
    )
    assert isinstance(parts, list)
    if not (question := " ".join(as_text(x, "the question").strip() for x in parts).strip()):
        raise UserError("the question is empty")
    if "options" in cells and columns.fields["options"] == columns.fields.get("question"):
        question, options = split_off_options(question)
        cells["options"] = options or None
    context, passage_starts = read_context(cells.get("context"))
    choices = _choices(question, cells, columns)
    declared = _declared_format(cells.get("format"), choices.texts, settings.format)
    answers: Iterable[str] = ()
    golds: list[Gold] = []
    if settings.with_answers and choices.texts:
        golds = [] if "distractors" in cells and choices.marked else _golds(cells, choices)
        answers = choices.marked or ()
    elif settings.with_answers:
        given = _given_answers(_with_vector_as_text(cells)) or _filled(
            cells.get("label"), "the label"
        )
        texts = (as_answer(answer, "an answer") for answer in given)
        answers = (_STANDARD_SPELLING.get(text.lower(), text) for text in texts)
    fields = {
        "id": as_text(cells.get("id"), "the id").strip() or default_id,
        "format": declared or guess_format(question, choices.texts, context),
        "format_is_guessed": not (declared or choices.texts),
        "question": question,
        "options": choices.texts,
        "context": context,
        "passage_starts": passage_starts,
        "title": as_text(cells.get("title"), "the title").strip(),
        "answers": _distinct(answers),
        "kept": _kept(row, columns, settings.keep) if settings.keep else "",
    }
    return Draft(fields, golds)


def _choices(question: str, cells: Mapping[str, object], columns: Columns) -> Choices:
    def read(field: str) -> Choices:
        paths = columns.fields.get(field, ())
        return read_choices(cells.get(field), [x and x[-1] for x in paths] if paths[1:] else ())

    choices = read("options") if "options" in cells else NO_CHOICES
    if "option_columns" in cells:
        in_columns = read("option_columns")
        if choices.texts and in_columns.texts not in ((), choices.texts):
            raise UserError("the options are given twice, as a list and as columns, and differ")
        return choices if choices.texts else in_columns
    if "distractors" in cells and (wrong := _distractors(cells["distractors"], columns)):
        right = _distinct(as_text(x, "the answer").strip() for x in _given_answers(cells))
        if not right:
            raise UserError("there are distractors, but no answer to put among them")
        return with_distractors(question, right[:1], wrong)
    return choices


def _distractors(cell: object, columns: Columns) -> list[str]:
    name = written(columns.fields["distractors"])
    if isinstance(cell, str) and name.lower().endswith("s"):
        cell = parse_cell(cell, "distractors")
        if isinstance(cell, str) and len(cell := split_cell(cell)) == 1 and cell[0].count(",") > 1:
            raise UserError(f"write {shown(name)} as a list, or with | between them")
    return [as_text(item, "a distractor").strip() for item in _filled(cell, "distractors")]


def _golds(cells: Mapping[str, object], choices: Choices) -> list[Gold]:
    answers, labels = (
        read_golds(given, choices)
        for given in (_given_answers(cells), _filled(cells.get("label"), "the label"))
    )
    return [agreed(*labels, *answers)] if len(labels) == len(answers) == 1 else labels or answers


def _declared_format(cell: object, options: Sequence[str], default: Format | None) -> Format | None:
    name = as_text(cell, "the format").strip()
    declared = format_named(name) if name else None if options else default
    if declared == Format.MULTIPLE_CHOICE and not options:
        raise UserError(f"the format is {declared}, but there are no options")
    if options and declared in (Format.EXTRACTIVE, Format.ABSTRACTIVE):
        raise UserError(f"the format is {declared}, but there are options")
    return None if options else declared


def _given_answers(cells: Mapping[str, object]) -> list[object]:
    if "answers" not in cells and "is_impossible" not in cells:
        return _filled(cells.get("answer"), "the answer")
    listed = parse_cell(cells.get("answers"), "answers")
    given = _filled(cells.get("answer"), "the answer") + _filled(listed, "answers")
    impossible = as_text(cells.get("is_impossible"), "is_impossible").strip().lower()
    if impossible not in _FALSE:
        if impossible not in _TRUE:
            raise UserError(f"is_impossible must be true or false, not {shown(impossible)}")
        if any(as_answer(answer, "an answer").lower() != NO_ANSWER.lower() for answer in given):
            raise UserError("is_impossible is true, but there is an answer")
        return [NO_ANSWER]
    # Hugging Face's form of SQuAD 2 marks an unanswerable question only by {"text": []}.
    return given or ([NO_ANSWER] if isinstance(listed, Mapping) else [])


def _with_vector_as_text(cells: Mapping[str, object]) -> Mapping[str, object]:
    """Different numbers are no alternatives, so `[0, 5]` is one answer, as it is in a table."""

    def is_number(item: object) -> bool:
        items = item if isinstance(item, list) else [item]
        return all(type(x) in (int, float, SpelledNumber) for x in items)

    answer = cells.get("answer")
    if isinstance(answer, list) and answer[1:] and all(map(is_number, answer)):
        return {**cells, "answer": str(answer).replace("'", "")}
    return cells


def _filled(cell: object, name: str) -> list[object]:
    if type(cell) is str:
        return [cell] if cell.strip() else []
    return [] if cell is None else [item for item in as_list(cell, name) if not is_blank(item)]


def _kept(row: Row, columns: Columns, keep: Sequence[str]) -> str:
    names = [x for name in keep for x in (columns.unused(row) if name == KEEP_ALL else [name])]
    paths = (path for name in names for path in resolve(name, row) if path)
    try:
        kept = {dotted(path): _as_json(select(row, path)) for path in paths}
    except RecursionError:
        raise UserError("a kept column is nested too deeply") from None
    text = json.dumps(kept, ensure_ascii=False)
    return as_text(text, "what is kept", limits.LINE_CHARACTERS)


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_json, value)]
    if isinstance(value, SpelledNumber | float):
        number = float(value)
        return number if abs(number) < float("inf") else native(number) and str(value)
    return value if isinstance(value, str | int | None) else str(value)


def _distinct(answers: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, answers)))
