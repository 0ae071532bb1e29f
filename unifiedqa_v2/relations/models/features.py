"""From examples to a reader's arrays.

A reader points at positions. Position 0 is "no answer", be it the bias or the NoAnswerFound
token, and position n is the nth word.
"""

import bisect
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unifiedqa_v2.answering.terms import terms
from unifiedqa_v2.qa.example import NO_ANSWER, NO_ANSWER_FOUND, SPAN_SEPARATOR, Example
from unifiedqa_v2.qa.metrics.levy import answer_words
from unifiedqa_v2.relations.models.config import ReaderConfig
from unifiedqa_v2.relations.models.words import WORD, Words

# A word is spelt by its first bytes of UTF-8, in which 0 is padding.
WORD_BYTES = 16
# In words. Nearly every batch's questions fit, and are then padded no further.
_SHORT_QUESTION = 32

Span = tuple[int, int]


class Text(NamedTuple):
    words: Any  # [batch, length], and with vectors from a T5 an axis for pieces
    spellings: Any  # [batch, length, WORD_BYTES]
    mask: Any  # [batch, length]


class Inputs(NamedTuple):
    question: Text
    context: Text
    # Whether each word of the context is in the question, whatever its case.
    in_question: Any


class Window(NamedTuple):
    """A question with as much of its context as a reader takes at once."""

    question: list[str]
    words: list[str]
    # Of each word, in the whole context.
    offsets: list[Span]


def windows(question: str, context: str, config: ReaderConfig) -> Iterator[Window]:
    """At least one. Each overlaps the next by half."""
    asked = WORD.findall(question)[: config.question_length]
    offsets = [word.span() for word in WORD.finditer(context)]
    room = config.context_lengths[-1] - 1
    for first in range(0, max(1, len(offsets) - room + room // 2), room // 2):
        part = offsets[first : first + room]
        yield Window(asked, [context[start:end] for start, end in part], part)


def gold_offsets(example: Example) -> Span | None:
    """Where the first answer is in the context: empty for a negative, and None if it is absent."""
    answer = example.answers[0]
    if answer == NO_ANSWER:
        return 0, 0
    parts = answer.split(SPAN_SEPARATOR)
    found = [*filter(None, (find(p, example.context, example.answer_start) for p in parts))]
    if not found:
        return None
    # Of several values, one span can give all only where they stand together, as in "A, B and C".
    start, end = min(found)[0], max(end for _, end in found)
    together = answer_words(example.context[start:end]) == answer_words(answer)
    return (start, end) if together else found[0]


def find(text: str, context: str, known_start: int = -1) -> Span | None:
    """The text at its known place, else as whole words, else anywhere."""
    pattern = r"\s+".join(map(re.escape, text.split()))
    match = (
        (re.compile(pattern).match(context, known_start) if known_start >= 0 else None)
        or re.search(rf"(?<!\w){pattern}(?!\w)", context)
        or re.search(pattern, context)
    )
    return match.span() if match and pattern else None


def training_window(
    question: str, context: str, gold: Span, config: ReaderConfig
) -> tuple[Window, Span]:
    """The first window that holds the answer, and the answer's first and last positions in it.

    A negative gets the window that is most like its question, or with the papers' rule the first.
    """
    start, end = gold
    parts = list(windows(question, context, config))
    if start == end:
        if len(parts) == 1 or config.abstains_against == "best_span":
            return parts[0], (0, 0)
        # Always the first would teach that a text which begins with a whole sentence has no answer.
        asked = set(terms(question))
        return max(parts, key=lambda x: len(asked.intersection(terms(" ".join(x.words))))), (0, 0)
    # An answer longer than the overlap may fit no window, and is then cut short.
    begun = [part for part in parts if part.offsets[0][0] <= start] or parts[:1]
    window = next((part for part in begun if end <= part.offsets[-1][1]), begun[-1])
    starts, ends = zip(*window.offsets, strict=True)
    return window, (bisect.bisect_right(ends, start) + 1, bisect.bisect_left(starts, end))


def make_inputs(batch: Sequence[Window], rows: int, words: Words, config: ReaderConfig) -> Inputs:
    """Pads to `rows`, and to the shortest of the context lengths that fits."""
    lead = [NO_ANSWER_FOUND] if config.abstention == "token" else []
    contexts = [lead + window.words for window in batch]
    length = next(n for n in config.context_lengths if n >= max(map(len, contexts)))
    in_question = np.zeros((rows, length), bool)
    for row, (window, context) in enumerate(zip(batch, contexts, strict=True)):
        asked = {word.lower() for word in window.question}
        in_question[row, : len(context)] = [word.lower() in asked for word in context]
    questions = [window.question for window in batch]
    is_short = max(map(len, questions)) <= _SHORT_QUESTION < config.question_length
    return Inputs(
        _text(questions, (rows, _SHORT_QUESTION if is_short else config.question_length), words),
        _text(contexts, (rows, length), words),
        in_question,
    )


def _text(texts: Sequence[Sequence[str]], shape: tuple[int, int], words: Words) -> Text:
    mask = np.zeros(shape, bool)
    for row, text in enumerate(texts):
        mask[row, : len(text)] = True
    flat = [word for text in texts for word in text]
    found = words.numbers(flat)
    numbers = np.zeros((*shape, *found.shape[1:]), np.int32)
    numbers[mask] = found
    spellings = np.zeros((*shape, WORD_BYTES), np.uint8)
    spelt = np.frombuffer(b"".join(map(_spelling, flat)), np.uint8)
    spellings[mask] = spelt.reshape(-1, WORD_BYTES)
    return Text(numbers, spellings, mask)


@functools.lru_cache(maxsize=1 << 16)
def _spelling(word: str) -> bytes:
    return word.encode()[:WORD_BYTES].ljust(WORD_BYTES, b"\0")
