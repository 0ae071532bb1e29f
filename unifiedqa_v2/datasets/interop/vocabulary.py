"""T5's vocabulary for seqio, found only when it is first used."""

import os

import huggingface_hub
import seqio
from huggingface_hub import errors

from unifiedqa_v2.storage.retries import retrying

_EXTRA_IDS = 100
_STANDARD_FILE = ("google-t5/t5-small", "spiece.model")


class LazyVocabulary(seqio.SentencePieceVocabulary):
    """The file in UQA_VOCABULARY, or else the one that every original T5 shares."""

    _path: str

    def __init__(self) -> None:
        super().__init__("", extra_ids=_EXTRA_IDS)

    # seqio reads the path from this attribute when it loads the model.
    @property
    def _sentencepiece_model_file(self) -> str:
        if not self._path:
            self._path = os.environ.get("UQA_VOCABULARY") or _standard_file()
        return self._path

    @_sentencepiece_model_file.setter
    def _sentencepiece_model_file(self, path: str) -> None:
        self._path = path

    def __eq__(self, other: object) -> bool:
        """seqio compares paths, and would refuse to mix with another copy of the same file."""
        return other is self or (
            isinstance(other, seqio.SentencePieceVocabulary) and other.sp_model == self.sp_model
        )


def _standard_file() -> str:
    """`hf_hub_download` alone would ask the Hub for a newer copy each time."""
    cached = huggingface_hub.try_to_load_from_cache(*_STANDARD_FILE)
    if isinstance(cached, str):
        return cached
    return retrying(
        lambda: huggingface_hub.hf_hub_download(*_STANDARD_FILE),
        f"cannot download {'/'.join(_STANDARD_FILE)}",
        # The Hub's client reports a lost connection or a server's error as a file not cached.
        lambda error: isinstance(error, errors.LocalEntryNotFoundError),
    )
