"""Word vectors from a T5's embedding. Any word has one: the mean of its first pieces'."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.model.weights import EMBEDDING
from unifiedqa_v2.relations.models.words import SPECIAL, VECTORS_FILE, Words

# A word with fewer repeats them.
_PIECES = 4
_REMEMBERED_WORDS = 1 << 17


class PiecedWords(Words):
    """`vectors` has a row for each piece of the vocabulary."""

    def __init__(self, vocabulary: Vocabulary, vectors: np.ndarray) -> None:
        super().__init__(
            [*SPECIAL, *map(vocabulary.processor.id_to_piece, range(len(vectors)))], vectors
        )
        self._vocabulary = vocabulary
        self._pieces = functools.lru_cache(_REMEMBERED_WORDS)(self._split)

    @classmethod
    def from_t5(cls, model: StoredModel, size: int) -> PiecedWords:
        """Projects the embedding onto its `size` principal directions."""
        if size > (width := model.config.emb_dim):
            raise UserError(f"WORD_SIZE is {size}, but the vectors of {model.source} have {width}")
        table = np.array(model.weight(EMBEDDING)[: len(model.vocabulary.processor)], np.float64)
        # Rare pieces have the longest vectors, and would choose the directions.
        table /= np.linalg.norm(table, axis=1, keepdims=True).clip(1e-9)
        table -= table.mean(0)
        _, directions = np.linalg.eigh(table.T @ table)
        vectors = table @ directions[:, : -size - 1 : -1]
        return cls(model.vocabulary, (vectors / vectors.std()).astype(np.float32))

    def numbers(self, words: Sequence[str]) -> np.ndarray:
        return np.array([*map(self._pieces, words)], np.int32).reshape(-1, _PIECES)

    def files(self) -> dict[str, bytes]:
        vectors = super().files()[VECTORS_FILE]
        return {VOCABULARY_FILE: self._vocabulary.serialized, VECTORS_FILE: vectors}

    def _split(self, word: str) -> tuple[int, ...]:
        if word in SPECIAL:
            return (SPECIAL.index(word),) * _PIECES
        numbers = (len(SPECIAL) + token for token in self._vocabulary.tokens(word))
        # A bare space starts many words, and says nothing of any.
        telling = [number for number in numbers if self.words[number] != "▁"]
        return tuple(itertools.islice(itertools.cycle(telling or [0]), _PIECES))
