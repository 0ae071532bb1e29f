"""Files from the Hugging Face Hub. The network is used only for what is not cached."""

import errno
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.storage.retries import cause_of, retrying

# The original T5, T5 1.1, Flan and the released UnifiedQA models all share this vocabulary.
STANDARD_VOCABULARY = "google-t5/t5-small"

# The Hub answers 401 for a repository that does not exist, as it does for a private one.
_REFUSALS = (400, 401, 403, 410, 451)
_DISK_ERRORS = (errno.EACCES, errno.EDQUOT, errno.ENOSPC, errno.ENOTDIR, errno.EPERM, errno.EROFS)


def cached(repository: str, filename: str) -> Path | None:
    """The local copy of a repository's file, or None if there is none yet."""
    try:
        path = huggingface_hub.try_to_load_from_cache(repository, filename)
    except errors.HFValidationError:
        raise UserError(f"no model at {repository}: there is no such folder") from None
    return Path(path) if isinstance(path, str) else None


def fetch(repository: str, filename: str) -> Path | None:
    """The local copy of a repository's file, or None if the repository has no such file."""

    def download() -> Path | None:
        if not _metadata(repository, filename):
            return None
        return Path(huggingface_hub.hf_hub_download(repository, filename))

    return cached(repository, filename) or retrying(
        download, f"{filename} of {repository} cannot be downloaded from Hugging Face", _may_pass
    )


def size(repository: str, filename: str) -> int:
    """In bytes, without a download. 0 if the repository has no such file."""
    failure = f"Hugging Face cannot be asked for {filename} of {repository}"
    found = retrying(lambda: _metadata(repository, filename), failure, _may_pass)
    # A mirror need not give the size.
    return (found.size or 1) if found else 0


def check_without_waiting(repository: str, filename: str) -> None:
    """For a name that is more likely a misspelt folder, so that an outage must not hide that."""
    try:
        if not cached(repository, filename):
            _metadata(repository, filename)
    except UserError:
        raise
    except Exception as error:
        raise _no_model(repository, f"Hugging Face cannot be asked: {cause_of(error)}") from None


def standard_vocabulary() -> Vocabulary:
    path = fetch(STANDARD_VOCABULARY, VOCABULARY_FILE)
    if path is None:
        raise UserError(f"{STANDARD_VOCABULARY} has no {VOCABULARY_FILE}")
    return Vocabulary.read(path)


def _metadata(repository: str, filename: str) -> huggingface_hub.HfFileMetadata | None:
    """Asks once. `hf_hub_download` has retries of its own, and one error for most causes."""
    url = huggingface_hub.hf_hub_url(repository, filename)
    try:
        return huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.OfflineModeIsEnabled:
        reason = "Hugging Face's cache holds no whole copy, with HF_HUB_OFFLINE set"
        raise _no_model(repository, reason) from None
    except errors.GatedRepoError:
        raise UserError(f"{repository} is gated: accept its terms, and set HF_TOKEN") from None
    except errors.HfHubHTTPError as error:
        # Mirrors leave out the header from which the library makes an EntryNotFoundError.
        if (status := error.response.status_code) == 404:
            return None
        if status not in _REFUSALS:
            raise
        reason = f"Hugging Face has no such model, or HF_TOKEN gives no access (HTTP {status})"
        raise _no_model(repository, reason) from None


def _may_pass(error: Exception) -> bool:
    """By exclusion, since the errors of a lost connection differ with the Hub's HTTP library."""
    return not (isinstance(error, OSError) and error.errno in _DISK_ERRORS)


def _no_model(repository: str, reason: str) -> UserError:
    return UserError(f"no model at {repository}: there is no such folder, and {reason}")
