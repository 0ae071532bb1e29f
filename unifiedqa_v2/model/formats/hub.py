"""Files from the Hugging Face Hub. The network is used only for what is not cached."""

from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary

# The original T5, T5 1.1, Flan and the released UnifiedQA models all share this vocabulary.
STANDARD_VOCABULARY = "google-t5/t5-small"


def fetch(repository: str, filename: str) -> Path | None:
    """The local copy of a repository's file, or None if the repository has no such file."""
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, filename)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(huggingface_hub.hf_hub_download(repository, filename))
    except errors.HFValidationError:
        raise UserError(f"no model at {repository}: there is no such folder") from None
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise UserError(
            f"no model at {repository}: there is no such folder, and Hugging Face did not serve "
            f"its {filename} ({type(error).__name__})"
        ) from None


def standard_vocabulary() -> Vocabulary:
    path = fetch(STANDARD_VOCABULARY, VOCABULARY_FILE)
    if path is None:
        raise UserError(f"{STANDARD_VOCABULARY} has no {VOCABULARY_FILE}")
    return Vocabulary.read(path)
