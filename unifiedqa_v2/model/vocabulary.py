"""Text to tokens and back."""

import functools
import hashlib
import re
from collections.abc import Sequence

import sentencepiece
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.files import read_bytes

PAD_ID = 0
EOS_ID = 1
VOCABULARY_FILE = "spiece.model"
SENTINEL = re.compile(r"▁?<extra_id_[0-9]+>")
_FIRST_TEXT_ID = 3


class Vocabulary:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=serialized)

    @classmethod
    def read(cls, path: epath.PathLike) -> Vocabulary:
        try:
            vocabulary = cls(reading(path, lambda: read_bytes(path)))
        except RuntimeError:
            raise UserError(f"{path} is damaged, or not a SentencePiece model") from None
        if not vocabulary.serialized or vocabulary.processor.eos_id() != EOS_ID:
            raise UserError(f"{path} is not a vocabulary for T5, whose end token is {EOS_ID}")
        return vocabulary

    def check_fits(self, size: int) -> None:
        """JAX would silently give a token past the embedding's end the last one's vector."""
        if (pieces := len(self.processor)) > size:
            raise UserError(f"the model has room for {size} pieces, not {pieces}")

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.serialized).hexdigest()

    @functools.cached_property
    def added(self) -> dict[str, int]:
        """The tokens that were added in transformers, as pieces that SentencePiece never gives."""
        processor, ids = self.processor, range(_FIRST_TEXT_ID, len(self.processor))
        own = (id for id in ids if processor.is_unused(id) or processor.is_control(id))
        return {x: id for id in own if not SENTINEL.fullmatch(x := processor.id_to_piece(id))}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens of each text, and the end token. Uses every core."""
        if not self.added:
            return self.processor.encode(list(texts), add_eos=True)
        # As in transformers, the text between added tokens is tokenised part by part.
        split = [self._at_added.split(text) for text in texts]
        between = iter(self.processor.encode([part for parts in split for part in parts[::2]]))
        return [
            [
                x
                for n, part in enumerate(parts)
                for x in ([self.added[part]] if n % 2 else next(between))
            ]
            + [EOS_ID]
            for parts in split
        ]

    def tokens(self, text: str) -> list[int]:
        """Of one text, without the end token or the threads that `encode` starts."""
        return self.encode([text])[0][:-1] if self.added else self.processor.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        """Ids past the last piece are pre-training sentinels, which have no text."""
        size = len(self.processor)
        return self.processor.decode([token for token in tokens if token < size]).strip()

    @functools.cached_property
    def _at_added(self) -> re.Pattern[str]:
        longest_first = sorted(self.added, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))})")


def cut(tokens: list[int], length: int) -> list[int]:
    """At most `length` tokens, of which the last is still the end token."""
    return tokens if len(tokens) <= length else [*tokens[: length - 1], EOS_ID]
