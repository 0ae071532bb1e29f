"""Finds generated text in the passage that it was copied from.

A model writes in lower case, with its own spacing, without some apostrophes, and with one mark
for any run of characters that its vocabulary lacks. The passage is folded the same way.
"""

import bisect
import functools
import itertools
import re
from collections.abc import Callable

from unifiedqa_v2.qa.encoding import normalise
from unifiedqa_v2.qa.matching import UNKNOWN_MARK

# A character with its combining accents, which a tokeniser composes into one.
_CHARACTER = re.compile(r".[\u0300-\u036f]*", re.DOTALL)
_IGNORED = re.compile(r"[\s']+")


class SpanFinder:
    def __init__(self, round_trip: Callable[[str], str]) -> None:
        """`round_trip` gives what text becomes when it is tokenised and decoded again."""

        @functools.lru_cache(maxsize=1 << 16)
        def fold(character: str) -> str:
            return _squeeze(round_trip(normalise(character)))

        self._fold = fold

    def find(self, generated: str, passage: str) -> tuple[int, int] | None:
        """The offsets of the first run of whole words that spells the generated text."""
        wanted = _squeeze(generated)
        if not wanted:
            return None
        characters = _CHARACTER.findall(passage)
        pieces = list(map(self._fold, characters))
        if UNKNOWN_MARK in wanted:
            pieces = [
                "" if piece == before == UNKNOWN_MARK else piece
                for before, piece in itertools.pairwise(["", *pieces])
            ]
        folded = "".join(pieces)
        at = folded.find(wanted)
        if at < 0:
            return None
        ends = list(itertools.accumulate(map(len, pieces)))
        offsets = [0, *itertools.accumulate(map(len, characters))]
        while at >= 0:
            first, last = bisect.bisect_right(ends, at), bisect.bisect_left(ends, at + len(wanted))
            if pieces[last] == UNKNOWN_MARK:
                while last + 1 < len(pieces) and self._fold(characters[last + 1]) == UNKNOWN_MARK:
                    last += 1
            start, end = offsets[first], offsets[last + 1]
            if not _inside_word(passage, start) and not _inside_word(passage, end):
                return start, end
            at = folded.find(wanted, at + 1)
        return None


def without_unknown_marks(generated: str) -> str:
    return " ".join(generated.replace(UNKNOWN_MARK, " ").split())


def _squeeze(text: str) -> str:
    return _IGNORED.sub("", text).lower()


def _inside_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and text[offset - 1 : offset + 1].isalnum()
