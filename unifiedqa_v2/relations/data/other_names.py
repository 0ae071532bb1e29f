"""Challenge rows from SQuAD alone: a question's name is swapped for one that the text lacks."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from unifiedqa_v2.datasets.sentences import sentence_spans
from unifiedqa_v2.qa.example import PLACEHOLDER, Example
from unifiedqa_v2.relations.data.challenge import is_negative, with_challenges
from unifiedqa_v2.relations.data.sampling import Rows

# Capitalised words, other than the question's first.
_NAME = re.compile(r"(?<= )[A-Z][\w-]+(?: [A-Z][\w-]+)*")


def with_other_names(rows: Rows, seed: int) -> Iterator[Example]:
    """Each question that names something in its answer's sentence, then the same of another name.

    Without these, a model learns only that an answer of the right kind is missing.
    """
    for row, other in with_challenges(lambda: _about_names(rows()), seed):
        if other:
            # They are SQuAD's questions, and of no relation.
            yield from (dataclasses.replace(x, template="", entity="") for x in (row, other))


def _about_names(rows: Iterable[Example]) -> Iterator[Example]:
    for row in rows:
        if is_negative(row) or row.answer_start < 0 or PLACEHOLDER in row.question:
            continue
        first, last = row.answer_start, row.answer_start + len(row.answers[0])
        touched = [(a, b) for a, b in sentence_spans(row.context) if a < last and first < b]
        start, end = touched[0][0], touched[-1][1]
        sentence = row.context[start:end].rstrip()
        names = (x for x in _NAME.findall(row.question) if x in sentence)
        if name := max((x for x in names if x not in row.answers[0]), key=len, default=""):
            yield dataclasses.replace(
                row,
                context=sentence,
                answers=row.answers[:1],
                answer_start=first - start,
                template=row.question.replace(name, PLACEHOLDER),
                entity=name,
            )
