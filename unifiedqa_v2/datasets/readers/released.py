"""Reads the TSV files that UnifiedQA's authors released, which are already laid out."""

import itertools
import re
from collections.abc import Iterator

from unifiedqa_v2.datasets.readers.split import Split
from unifiedqa_v2.qa.encoding import SEPARATOR, option_label
from unifiedqa_v2.qa.example import Example, Format

_UNLABELLED = "-"
_FIRST_OPTION = re.compile(rf"{re.escape(SEPARATOR)} *\(a\) ", re.IGNORECASE)
# Bounds on the search for the options in a row.
_MAX_OPTIONS, _MAX_READINGS = 256, 1000


def unifiedqa_tsv(split: Split) -> Iterator[Example]:
    if split.format is Format.MULTIPLE_CHOICE:
        for text, target in map(_cells, split.lines()):
            yield _multiple_choice(split, text, target)
        return
    # A question with several answers is as many rows in succession.
    for text, rows in itertools.groupby(map(_cells, split.lines()), key=lambda cells: cells[0]):
        question, _, context = text.partition(SEPARATOR)
        targets = [target for _, target in rows]
        split.count_published(len(targets))  # Only the number of rows is published.
        answers = [target for target in targets if target != _UNLABELLED]
        yield split.example(question, context=context, answers=answers, laid_out=text)


def _cells(line: str) -> tuple[str, str]:
    cells = line.split("\t")
    if len(cells) != 2:
        raise ValueError(f"expected an input and a target, found {len(cells)} columns")
    return cells[0], " ".join(cells[1].split())


def _multiple_choice(split: Split, text: str, target: str) -> Example:
    first = _FIRST_OPTION.search(text)
    if not first:
        raise ValueError(f"expected the options to start with {SEPARATOR} (A)")
    labelled, _, context = text[first.end() :].partition(SEPARATOR)
    # Labels are in one case throughout, which tells "(B)" from the "(b)" of a formula.
    readings = list(itertools.islice(_readings(labelled, first[0].endswith("(A) ")), _MAX_READINGS))
    options = next((options for options in readings if target in options), None)
    if options is None and target != _UNLABELLED:
        raise ValueError(f"the target {target!r} is not one of the options")
    return split.example(
        text[: first.start()],
        options=options or readings[0],
        context=context,
        answers=[target] if options else [],
        laid_out=text,
    )


def _readings(text: str, upper: bool, index: int = 1) -> Iterator[list[str]]:
    """The ways to cut "x (B) y (C) z" at its labels in turn, the likeliest first.

    An option can hold what looks like a label, as in "carbon (C)".
    """
    label = re.escape(f" ({option_label(index).upper() if upper else option_label(index)})")
    for cut in re.finditer(rf"{label}(?= |$)(?!{label})", text) if index < _MAX_OPTIONS else ():
        for rest in _readings(text[cut.end() :], upper, index + 1):
            yield [" ".join(text[: cut.start()].split()), *rest]
    yield [" ".join(text.split())]
