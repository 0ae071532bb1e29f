"""The one record that every dataset and every user's file becomes."""

import dataclasses
import enum

# The gold answer of a question that its context does not answer.
NO_ANSWER = "<No Answer>"
# The same for a model that can only point at a span. It is put before every context.
NO_ANSWER_FOUND = "NoAnswerFound"
# Joins the spans of one gold answer that has several, as in DROP.
SPAN_SEPARATOR = "\t"
# Joins the passages of a context that is given as a list.
PASSAGE_SEPARATOR = "\n\n"
# Stands for the entity in a question template.
PLACEHOLDER = "XXX"


class Format(enum.StrEnum):
    EXTRACTIVE = "extractive"
    ABSTRACTIVE = "abstractive"
    MULTIPLE_CHOICE = "multiple_choice"
    YES_NO = "yes_no"


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """One question, in its source's own spelling."""

    id: str
    format: Format
    question: str
    options: tuple[str, ...] = ()
    context: str = ""
    title: str = ""
    # Each is acceptable alone. A multiple-choice answer is the option's text. Empty: unlabelled.
    answers: tuple[str, ...] = ()
    # False for the datasets whose released files have no spaces around the context's separator.
    spaced: bool = True
    # The whole input, for rows that come already laid out. It then stands in for the other fields.
    laid_out: str = ""
    # Where the first answer begins in the context. -1: the source does not say.
    answer_start: int = -1
    # In relation extraction, the question is the relation's template with the entity filled in.
    relation: str = ""
    template: str = ""
    entity: str = ""
    # The rest are for users' own rows alone.
    format_is_guessed: bool = False
    # For a context that was given as a list, where each of its passages starts.
    passage_starts: tuple[int, ...] = ()
    # The columns to carry through to the answer, as a JSON object.
    kept: str = ""


# What prepared data holds of each.
STORED_FIELDS = tuple(
    field.name
    for field in dataclasses.fields(Example)
    if field.name not in ("format_is_guessed", "passage_starts", "kept")
)
