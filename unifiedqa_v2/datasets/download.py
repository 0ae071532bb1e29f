"""Downloads a card's sources into the cache: tries mirrors, checks, and waits out outages."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable
from functools import partial
from pathlib import PurePosixPath
from typing import IO
from urllib.parse import urlsplit

import requests
from etils import epath

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets.archives import File
from unifiedqa_v2.datasets.card_types import SourceFile
from unifiedqa_v2.errors import Outage, UserError
from unifiedqa_v2.runtime.progress import progress
from unifiedqa_v2.storage.files import drafting
from unifiedqa_v2.storage.retries import retrying

# Seconds to connect, and then to wait for each piece. TFDS's downloader would wait for ever.
TIMEOUTS = (10.0, 60.0)
_CHUNK_BYTES = 1 << 20
_BUSY_STATUSES = (408, 429)

_log = logging.getLogger(__name__)


class _Refused(Exception):
    """Asking this URL again would give the same."""


class _Unavailable(Exception):
    """The server is there, and may do better in a moment."""


class _Unreachable(_Unavailable):
    """The server is down, or this machine has no network."""


class Downloader:
    """Remembers which hosts are down, so a command waits once for each, not once for each file."""

    def __init__(self) -> None:
        # The hosts that were given up on, each with the cause.
        self._down: dict[str, str] = {}
        # True from giving up on an unreachable host until any other answers.
        self._seems_offline = False

    def download(self, source: SourceFile) -> File:
        """The cached file. Raises `Outage` if any of its URLs may work later."""
        path = _cached(source)
        if path.exists():
            return File(source.url, path)
        path.parent.mkdir(parents=True, exist_ok=True)
        urls = (source.url, *source.mirrors)
        failures: dict[str, Exception] = {
            url: _Unavailable(self._down[_host(url)]) for url in urls if _host(url) in self._down
        }
        if left := [url for url in urls if url not in failures]:
            attempt = partial(self._try_in_turn, left, source, failures)
            with contextlib.suppress(Outage, _Refused, _Unavailable):
                retrying(attempt, f"cannot download {_name(source)}", self._is_worth_waiting)
                return File(source.url, path)
        causes = ", nor ".join(f"{url}: {failures[url]}" for url in urls)
        down = {url: error for url, error in failures.items() if isinstance(error, _Unavailable)}
        self._down |= {_host(url): str(error) for url, error in down.items()}
        self._seems_offline |= any(isinstance(error, _Unreachable) for error in down.values())
        raise (Outage if down else UserError)(f"cannot download {causes}")

    def _try_in_turn(
        self, urls: list[str], source: SourceFile, failures: dict[str, Exception]
    ) -> None:
        """Tries each URL that has not refused, once, so that mirrors come before retries."""
        for url in urls:
            if isinstance(failures.get(url), _Refused):
                continue
            try:
                _save(url, source)
            except (_Refused, _Unavailable) as error:
                failures[url] = error
                self._seems_offline &= isinstance(error, _Unreachable)
            else:
                self._seems_offline = False
                return
        errors = [failures[url] for url in urls]
        raise next((error for error in errors if isinstance(error, _Unavailable)), errors[0])

    def _is_worth_waiting(self, error: Exception) -> bool:
        return isinstance(error, _Unavailable) and not self._seems_offline


def forget_unchecked(sources: Iterable[SourceFile]) -> None:
    """With no checksum, an error page or a short file would otherwise stay in the cache."""
    for source in sources:
        if not source.sha256:
            _cached(source).unlink(missing_ok=True)


def _save(url: str, source: SourceFile) -> None:
    try:
        with requests.get(url, stream=True, timeout=TIMEOUTS) as response:
            if (status := response.status_code) != requests.codes.ok:
                passing = status >= 500 or status in _BUSY_STATUSES
                raise (_Unavailable if passing else _Refused)(f"HTTP status {status}")
            _log.info("Downloading %s", url)
            with drafting(_cached(source)) as draft, open(draft, "wb") as file:
                _receive(response, source, file)
    except (requests.ConnectionError, requests.Timeout) as error:
        raise _Unreachable(f"the server could not be reached ({type(error).__name__})") from None
    except requests.RequestException as error:
        raise _Refused(str(error)) from None


def _receive(response: requests.Response, source: SourceFile, file: IO[bytes]) -> None:
    digest = hashlib.sha256()
    with progress(_name(source), source.size or None) as update:
        try:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                digest.update(chunk)
                update(file.tell(), "bytes")
        except requests.RequestException:
            raise _Unavailable("the transfer was cut off") from None
    if source.sha256 and (file.tell(), digest.hexdigest()) != (source.size, source.sha256.lower()):
        raise _Refused("its size or sha256 is not the one expected")


def _cached(source: SourceFile) -> epath.Path:
    key = source.sha256.lower() or source.url
    name = f"{hashlib.sha256(key.encode()).hexdigest()[:16]}-{_name(source)[-100:]}"
    return epath.Path(locations.cache_dir() / "downloads" / name)


def _name(source: SourceFile) -> str:
    return PurePosixPath(urlsplit(source.url).path).name


def _host(url: str) -> str:
    return urlsplit(url).netloc
