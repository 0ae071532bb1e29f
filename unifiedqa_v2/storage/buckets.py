"""Cloud Storage, with every request repeated through an outage."""

import asyncio
import logging
from typing import Any

import gcsfs
from gcsfs.retry import HttpError, is_retriable

from unifiedqa_v2.errors import Outage
from unifiedqa_v2.storage.retries import cause_of, pauses

# A run makes millions of requests, and a single failure is no news.
_NOTICEABLE_SECONDS = 1

_log = logging.getLogger(__name__)


class PatientFileSystem(gcsfs.GCSFileSystem):
    """gcsfs gives up on a 401 or a 403 at once, though both pass when credentials are renewed.

    Every request of gcsfs goes through `_call`, those that it makes for epath and Orbax too.
    """

    def __init__(self, **options: Any) -> None:
        # Cached listings would miss what TensorStore and other hosts write.
        super().__init__(**{"use_listings_cache": False} | options)

    async def _call(self, method: str, path: str, *names: str, **options: Any) -> Any:
        remaining, warned = pauses(), False
        while True:
            try:
                return await super()._call(method, path, *names, **options)
            except Exception as error:
                if not _may_pass(error, path):
                    raise
                where = f"gs://{'/'.join(names)}" if names else "Cloud Storage"
                failure = f"{where} is out of reach"
                if (pause := next(remaining, None)) is None:
                    raise Outage(f"{failure}: {cause_of(error)}") from None
                if pause >= _NOTICEABLE_SECONDS and not warned:
                    _log.warning("%s; trying again: %s", failure, cause_of(error))
                    warned = True
            await asyncio.sleep(pause)


def _may_pass(error: Exception, path: str) -> bool:
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):
        # The usual roles may not describe the bucket itself, and gcsfs then lists it instead.
        return path.count("/") > 1
    unauthorised = isinstance(error, HttpError) and error.code == 401
    return unauthorised or isinstance(error, TimeoutError) or is_retriable(error)
