"""T5's vocabulary for seqio, found only when it is first used."""

import os

import huggingface_hub
import seqio

_EXTRA_IDS = 100


class LazyVocabulary(seqio.SentencePieceVocabulary):
    """The file in UQA_VOCABULARY, or else the one that every original T5 shares."""

    _path: str

    def __init__(self) -> None:
        super().__init__("", extra_ids=_EXTRA_IDS)

    # seqio reads the path from this attribute when it loads the model.
    @property
    def _sentencepiece_model_file(self) -> str:
        if not self._path:
            self._path = os.environ.get("UQA_VOCABULARY") or huggingface_hub.hf_hub_download(
                "google-t5/t5-small", "spiece.model"
            )
        return self._path

    @_sentencepiece_model_file.setter
    def _sentencepiece_model_file(self, path: str) -> None:
        self._path = path

    def __eq__(self, other: object) -> bool:
        """seqio compares paths, and would refuse to mix with another copy of the same file."""
        return other is self or (
            isinstance(other, seqio.SentencePieceVocabulary) and other.sp_model == self.sp_model
        )
