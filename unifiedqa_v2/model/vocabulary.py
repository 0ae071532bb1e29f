"""Text to tokens and back."""

import hashlib
from collections.abc import Sequence

import sentencepiece

PAD_ID = 0
EOS_ID = 1
VOCABULARY_FILE = "spiece.model"


class Vocabulary:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=serialized)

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
