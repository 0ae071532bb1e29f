"""Reads the TSV files that UnifiedQA's authors released, which are already laid out."""

import itertools
import re
from collections.abc import Iterator

from unifiedqa_v2.datasets.readers.split import Split
from unifiedqa_v2.datasets.user_files.laid_out import UNLABELLED, LaidOutLine, parse_line
from unifiedqa_v2.qa.encoding import SEPARATOR, option_label
from unifiedqa_v2.qa.example import Example, Format

# Bounds on the search for the options in a row.
_MAX_OPTIONS, _MAX_READINGS = 256, 1000


def unifiedqa_tsv(split: Split) -> Iterator[Example]:
    lines = map(_with_target, split.lines())
    if split.format is Format.MULTIPLE_CHOICE:
        yield from (_multiple_choice(split, line) for line in lines)
        return
    # A question with several answers is as many rows in succession.
    for text, group in itertools.groupby(lines, key=lambda line: line.text):
        rows = list(group)
        split.count_published(len(rows))  # Only the number of rows is published.
        question, _, context = rows[0].parts(with_options=False)
        answers = [row.target for row in rows if row.target != UNLABELLED]
        yield split.example(question, context=context, answers=answers, laid_out=text)


def _with_target(text: str) -> LaidOutLine:
    line = parse_line(text)
    if line.columns != 2:
        raise ValueError(f"expected an input and a target, found {line.columns} columns")
    return line._replace(target=" ".join(line.target.split()))


def _multiple_choice(split: Split, line: LaidOutLine) -> Example:
    """The card promises options, so where they can be cut in several ways the target decides."""
    question, listing, context = line.parts(with_options=True)
    if not listing:
        raise ValueError(f"expected the options to start with {SEPARATOR} (A)")
    # Labels are in one case throughout, which tells "(B)" from the "(b)" of a formula.
    every_reading = _readings(listing[len("(A) ") :], upper=listing.startswith("(A)"))
    readings = list(itertools.islice(every_reading, _MAX_READINGS))
    options = next((options for options in readings if line.target in options), None)
    if options is None and line.target != UNLABELLED:
        raise ValueError(f"the target {line.target!r} is not one of the options")
    return split.example(
        question,
        options=options or readings[0],
        context=context,
        answers=[line.target] if options else [],
        laid_out=line.text,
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
