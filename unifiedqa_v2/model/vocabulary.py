"""Text to tokens and back."""

import hashlib
from collections.abc import Sequence

import sentencepiece
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.files import read_bytes

PAD_ID = 0
EOS_ID = 1
VOCABULARY_FILE = "spiece.model"


class Vocabulary:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=serialized)

    @classmethod
    def read(cls, path: epath.PathLike) -> "Vocabulary":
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

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The tokens of each text, and the end token. Uses every core."""
        return self.processor.encode(list(texts), add_eos=True)

    def decode(self, tokens: Sequence[int]) -> str:
        """Ids past the last piece are pre-training sentinels, which have no text."""
        size = len(self.processor)
        return self.processor.decode([token for token in tokens if token < size]).strip()


def cut(tokens: list[int], length: int) -> list[int]:
    """At most `length` tokens, of which the last is still the end token."""
    return tokens if len(tokens) <= length else [*tokens[: length - 1], EOS_ID]
