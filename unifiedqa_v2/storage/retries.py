"""Waits out a passing failure of storage, the hub or the network."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator

from unifiedqa_v2.errors import Outage, UserError

DEFAULT_SECONDS = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0

_log = logging.getLogger(__name__)


def pauses() -> Iterator[float]:
    """Doubling pauses, until UQA_RETRY_SECONDS have gone by since the first."""
    given = os.environ.get("UQA_RETRY_SECONDS") or str(DEFAULT_SECONDS)
    if not re.fullmatch(r"\d+(\.\d+)?", given):
        raise UserError(f"UQA_RETRY_SECONDS must be a number of seconds, not {given!r}")
    left, pause = float(given), _FIRST_PAUSE
    deadline = time.monotonic() + left
    while left > 0:
        yield min(pause, left)
        # The attempts may themselves be slow.
        left = min(left - pause, deadline - time.monotonic())
        pause = min(2 * pause, _LONGEST_PAUSE)


def retrying[Result](
    action: Callable[[], Result], failure: str, passes: Callable[[Exception], bool]
) -> Result:
    """Repeats an action while its error is one that `passes`, and in the end raises `Outage`.

    `failure` starts the messages, as in "gs://bucket/run cannot be read".
    """
    remaining, warned = pauses(), False
    while True:
        try:
            return action()
        except Exception as error:
            if isinstance(error, (UserError, Outage)) or not passes(error):
                raise
            if (pause := next(remaining, None)) is None:
                raise Outage(f"{failure}: {cause_of(error)}") from error
            if not warned:
                _log.warning("%s; trying again: %s", failure, cause_of(error))
            warned = True
        time.sleep(pause)


def cause_of(error: BaseException) -> str:
    """The first line of the innermost error."""
    while error.__cause__:
        error = error.__cause__
    # TensorStore follows its message with the whole of its specification.
    line = re.split(r"\n| \[(?:source locations|tensorstore_spec|\w+=)", str(error))[0]
    return line or type(error).__name__
