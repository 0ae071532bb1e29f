"""Splits a text into passages, at paragraphs where it can and otherwise at sentences."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from unifiedqa_v2.datasets.sentences import sentence_spans

# In characters. The longest is about 350 tokens of English.
LONGEST = 1500
# A shorter paragraph, such as a heading or an item of a list, joins the next.
_SHORTEST = 200
_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n")
_NOT_SPACE = re.compile(r"\S")

# A file, a row of one, or a place in a list of passages. None for a plain context.
Source = str | int | None


class Passage(NamedTuple):
    text: str
    source: Source = None
    # Where it starts in its source.
    start: int = 0

    def split(self, longest: int = LONGEST) -> Iterator[Passage]:
        for paragraph in _paragraphs(self.text, longest):
            for start, end in _pieces(self.text, *paragraph, longest):
                yield Passage(self.text[start:end].rstrip(), self.source, self.start + start)


def _paragraphs(text: str, longest: int) -> Iterator[tuple[int, int]]:
    start = 0
    for blank in _BLANK_LINE.finditer(text):
        if blank.start() - start >= min(_SHORTEST, longest):
            yield start, blank.start()
            start = blank.end()
    yield start, len(text)


def _pieces(text: str, start: int, end: int, longest: int) -> Iterator[tuple[int, int]]:
    """Neighbours share a short sentence, which the next one may refer to."""
    while found := _NOT_SPACE.search(text, start, end):
        start = found.start()
        if end - start <= longest:
            yield start, end
            return
        # The last two are of like length, so that no scrap is left over.
        size = min(longest, (end - start) * 2 // 3)
        *_, before, cut = _breaks(text[start : start + size])
        yield start, start + cut
        start += before if cut - before < size / 3 else cut


def _breaks(text: str) -> list[int]:
    """0, and the places where a piece could end: sentences, or else a line, or else a word."""
    half = len(text) // 2
    sentences = [start for start, _ in sentence_spans(text)[1:]]
    if sentences and sentences[-1] > half:
        return [0, *sentences]
    last = text.rfind("\n", half) + 1 or text.rfind(" ", half) + 1 or len(text)
    return [0, last]
