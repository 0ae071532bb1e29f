"""What a file's first rows show of the columns that a layout would read."""

import contextlib
import re
from collections.abc import Mapping, Sequence

from unifiedqa_v2.datasets.user_files.choices import NO_CHOICES, Choices, read_choices
from unifiedqa_v2.datasets.user_files.contexts import read_chat, read_context
from unifiedqa_v2.datasets.user_files.golds import Gold, read_golds
from unifiedqa_v2.datasets.user_files.values import as_list, is_blank
from unifiedqa_v2.errors import UserError

# For each field that is found, its value in each of the rows.
Cells = Mapping[str, Sequence[object]]

ANSWER_FIELDS = {"answer", "answers", "label"}
# A few rows may be bad, which is no reason to read all the others another way.
_MOST = 0.75
_LABELS = re.compile(r"\(?[A-Ja-j0-9][).]?(?:\.0|(?:[,;] ?[A-J0-9])+)?")


def mostly(findings: Sequence[object]) -> bool:
    return bool(findings) and sum(map(bool, findings)) >= _MOST * len(findings)


def are_labels(answers: Sequence[object]) -> bool:
    return mostly([_LABELS.fullmatch(str(x).strip()) for x in answers if not is_blank(x)])


def choices_in(value: object) -> Choices:
    with contextlib.suppress(UserError):
        return read_choices(value)
    return NO_CHOICES


def context_in(value: object) -> str:
    with contextlib.suppress(UserError):
        return read_context(value)[0]
    return ""


def golds_in(answers: Sequence[object], options: Sequence[object]) -> list[Gold | None]:
    """For each row that has an answer, how it names one of the row's options, if it does."""

    def gold(answer: object, choices: Choices) -> Gold | None:
        with contextlib.suppress(ValueError):
            found, *_ = read_golds(as_list(answer, "the answer")[:1], choices)
            return found if choices.texts and found.possible else None
        return None

    pairs = zip(answers, options, strict=True)
    return [gold(x, choices_in(y)) for x, y in pairs if not is_blank(x) and str(x) != "-1"]


def has_options(cells: Mapping[str, object]) -> bool:
    return "options" in cells or "option_columns" in cells


def has_any_options(cells: Cells) -> bool:
    return (has_options(cells) or "distractors" in cells) and "chat" not in cells


def lists_options(cells: Cells) -> bool:
    lists = [choices_in(value).texts for value in cells["options"] if not is_blank(value)]
    return "option_columns" not in cells and mostly(lists)


def fill_option_columns(cells: Cells) -> bool:
    return "options" not in cells and mostly([choices_in(x).texts for x in cells["option_columns"]])


def marks_options(cells: Cells) -> bool:
    return mostly([choices_in(value).marked for value in cells["options"]])


def bring_answers(cells: Cells) -> bool:
    """Whether the options are marked, or the chats have replies."""
    replies = [_chat_in(chat).get("answer") for chat in cells.get("chat", ())]
    return any(replies) or ("options" in cells and marks_options(cells))


def names_an_option(cells: Cells) -> bool:
    answers = cells.get("answer", cells.get("label", ()))
    # The options of a test set stand beside labels that are all withheld.
    withheld = all(str(answer) == "-1" for answer in answers) and lists_options(cells)
    found = golds_in(answers, cells["options"])
    by_label = are_labels(answers) and 2 * sum(map(bool, found)) >= len(found)
    return "option_columns" not in cells and (withheld or by_label or mostly(found))


def labels_an_option(cells: Cells) -> bool:
    """An answer that is the text of one of `answers` may be an alternative like them."""
    found = golds_in(cells["answer"], cells["options"])
    return names_an_option(cells) and mostly([gold and not gold.by_text for gold in found])


def only_the_label_answers(cells: Cells) -> bool:
    return has_options(cells) and "answer" in cells and all(map(is_blank, cells["answer"]))


def is_only_answer(cells: Cells) -> bool:
    """Beside `answers`, a column such as `label` is something else."""
    return "answers" not in cells and "label" not in cells


def has_only_an_answer(cells: Cells) -> bool:
    return not has_options(cells) and not ANSWER_FIELDS.isdisjoint(cells)


def is_lone_chat(cells: Cells) -> bool:
    return "question" not in cells and mostly([*map(_chat_in, cells["chat"])])


def is_not_the_prompt(cells: Cells) -> bool:
    """Such a column may hold the whole row, written out for some model, with its answer."""
    pairs = zip(cells.get("question", ()), cells["context"], strict=False)
    filled = [(str(question), context_in(x)) for question, x in pairs if not is_blank(x)]
    unusable = [not context or question.strip() in context for question, context in filled]
    return "question" in cells and not mostly(unusable)


def is_prose(cells: Cells) -> bool:
    """Not the name of a file, nor the ids of passages."""
    filled = [context_in(value) for value in cells["context"] if value]
    return mostly([text.count(" ") >= 3 for text in filled]) and is_not_the_prompt(cells)


def _chat_in(value: object) -> Mapping[str, object]:
    with contextlib.suppress(UserError):
        return read_chat(value)
    return {}
