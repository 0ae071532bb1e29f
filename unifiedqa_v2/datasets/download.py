"""Downloads a card's sources through TFDS, which shows progress, checks and keeps them."""

import shutil

import filelock
import requests
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import checksums, download_manager, downloader

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets.cards import Source
from unifiedqa_v2.datasets.files import File
from unifiedqa_v2.errors import UserError

# With TFDS's ten, each unreachable file of a mixture would take minutes to fail.
_RETRIES = 3


def download(source: Source) -> File:
    downloader.MAX_RETRIES = _RETRIES
    folder = locations.cache_dir() / "downloads"
    known = checksums.UrlInfo(tfds.core.utils.Size(source.size), source.sha256.lower(), None)
    manager = tfds.download.DownloadManager(
        download_dir=folder, url_infos={source.url: known} if source.sha256 else None
    )
    with filelock.FileLock(folder / "lock"):
        try:
            return File(source.url, manager.download(source.url))
        except download_manager.NonMatchingChecksumError:
            cause = "its size or sha256 is not the one expected"
        except requests.exceptions.ChunkedEncodingError:
            cause = "the transfer was cut off; try again"
        except requests.RequestException as error:
            cause = f"the server could not be reached ({type(error).__name__})"
        except tfds.download.DownloadError as error:
            cause = str(error).rpartition(". ")[2].rstrip(".")
        finally:
            # TFDS leaves a failed transfer behind.
            for leftover in folder.glob("*.tmp.*"):
                shutil.rmtree(leftover, ignore_errors=True)
    raise UserError(f"cannot download {source.url}: {cause}")
