"""Cuts a context that is too long for the model into overlapping windows."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterator

from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.templates import Template

# Text without spaces is cut every so many characters.
_WORD = re.compile(r"\S{1,24}")
# Words are counted one by one, and apostrophes and cut words count a little differently together.
_SPARE_TOKENS = 8
_FEWEST_TOKENS = 32
_OVERLAP = 0.25


def windows(
    example: Example, vocabulary: Vocabulary, template: Template, length: int
) -> Iterator[tuple[int, Example]]:
    """The example with each window as its context, and where in the context that window starts."""
    [around] = vocabulary.encode([template.input_text(dataclasses.replace(example, context="."))])
    room = length - len(around) - _SPARE_TOKENS
    spans = [word.span() for word in _WORD.finditer(example.context)]
    if example.laid_out or room < _FEWEST_TOKENS or not spans:
        yield 0, example
        return
    lowered = [example.context[start:end].encode().lower().decode() for start, end in spans]
    before = [0, *itertools.accumulate(len(word) - 1 for word in vocabulary.encode(lowered))]
    first = 0
    while True:
        past = max(first + 1, bisect.bisect_right(before, before[first] + room) - 1)
        start, end = spans[first][0], spans[past - 1][1]
        yield start, dataclasses.replace(example, context=example.context[start:end])
        if past == len(spans):
            return
        first = max(first + 1, bisect.bisect_left(before, before[past] - _OVERLAP * room))
