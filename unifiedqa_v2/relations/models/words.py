"""The words that a reader knows: GloVe's with their vectors, or those of its training data."""

import collections
import hashlib
import io
import itertools
import json
import logging
import re
from collections.abc import Iterable, Sequence

import numpy as np

from unifiedqa_v2.datasets.user_files.source import error_at, read_lines
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.example import NO_ANSWER_FOUND

WORD = re.compile(r"\w+|[^\w\s]")
WORDS_FILE, VECTORS_FILE = "words.json", "vectors.npy"

# Unknown words are number 0. Both have learnt vectors, even beside GloVe's.
SPECIAL = ("", NO_ANSWER_FOUND)

_log = logging.getLogger(__name__)


class Words:
    """The first `learnt_rows` numbers have trained vectors, and the rest have `vectors`."""

    def __init__(self, words: Sequence[str], vectors: np.ndarray) -> None:
        self.words = words
        self.vectors = vectors
        # Rounded up, so that runs on data of like size share their compiled programs.
        self.learnt_rows = 1 << (len(words) - len(vectors) - 1).bit_length()
        self._numbers = {word: n for n, word in reversed(list(enumerate(words)))}

    def number(self, word: str) -> int:
        return self._numbers.get(word) or self._numbers.get(word.lower(), 0)

    def numbers(self, words: Sequence[str]) -> np.ndarray:
        return np.array([*map(self.number, words)], np.int32)

    @classmethod
    def from_texts(cls, texts: Iterable[str], most: int, size: int) -> Words:
        """Leaves out words that come only once, so that the unknown word is trained too."""
        counts: collections.Counter[str] = collections.Counter()
        for text in texts:
            counts.update(WORD.findall(text.lower()))
        common = [word for word, count in counts.most_common(most) if count > 1]
        return cls([*SPECIAL, *common][: max(most, len(SPECIAL))], np.zeros((0, size), "float32"))

    @classmethod
    def from_glove(cls, path: str, most: int, size: int) -> Words:
        """The first lines of a file in GloVe's text format, which are its commonest words."""
        words: list[str] = []
        vectors = []
        lines = ((number, line) for number, line in read_lines(path) if not line.isspace())
        for number, line in itertools.islice(lines, most):
            try:
                word, vector = _entry(line, size, first=not words)
            except ValueError:
                cause = f"expected a word and {size} numbers, which is what WORD_SIZE says"
                raise error_at(path, f"line {number}", cause) from None
            words.append(word)
            vectors.append(vector)
        if not words:
            raise UserError(f"{path}: there are no vectors in this file")
        if next(lines, None):
            _log.info("Using the first %d words of %s, as VOCABULARY_SIZE says", most, path)
        return cls([*SPECIAL, *words], np.stack(vectors))

    def files(self) -> dict[str, bytes]:
        """Frozen vectors are stored once, not in every checkpoint."""
        vectors = io.BytesIO()
        np.save(vectors, self.vectors)
        return {WORDS_FILE: json.dumps(self.words).encode(), VECTORS_FILE: vectors.getvalue()}


def files_fingerprint(files: dict[str, bytes]) -> str:
    return hashlib.sha256(b"".join(files.values())).hexdigest()


def _entry(line: str, size: int, first: bool) -> tuple[str, np.ndarray]:
    # A few words of the 840B file hold spaces. On the first line, that means longer vectors.
    word, *numbers = line.rstrip().rsplit(" ", size)
    with np.errstate(over="ignore"):
        vector = np.array(numbers, np.float32)
    if len(vector) != size or not np.isfinite(vector).all() or (first and " " in word):
        raise ValueError(line)
    return word, vector
