"""T5's vocabulary for seqio, found only when it is first used."""

import functools
import os

import huggingface_hub
import seqio
from huggingface_hub import errors

from unifiedqa_v2.storage.retries import retrying

_EXTRA_IDS = 100
_STANDARD_FILE = ("google-t5/t5-small", "spiece.model")


class _LazyPath(os.PathLike[str]):
    @functools.cached_property
    def _found(self) -> str:
        return os.environ.get("UQA_VOCABULARY") or _standard_file()

    def __fspath__(self) -> str:
        return self._found


class LazyVocabulary(seqio.SentencePieceVocabulary):
    """The file in UQA_VOCABULARY, or else the one that every original T5 shares."""

    def __init__(self) -> None:
        # seqio opens the path only when it first needs the model.
        super().__init__(_LazyPath(), extra_ids=_EXTRA_IDS)

    @property
    def sentencepiece_model_file(self) -> str:
        return os.fspath(super().sentencepiece_model_file)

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
