"""How the processes of a job agree. All must make the same calls, in the same order.

A process that acted on what it alone has seen would leave the others waiting for ever.
"""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import ArrayLike

from unifiedqa_v2.errors import Damage, Outage, UserError

_MESSAGE_BYTES = 1024
# Worst first: while one process cannot read, it is not known whether anything is damaged.
_FAILURES = (Outage, Damage, UserError)


def is_lead() -> bool:
    """The one process that writes results and shows progress."""
    return jax.process_index() == 0


def gather(values: ArrayLike) -> np.ndarray:
    """The values of every process, along a new first axis."""
    if jax.process_count() == 1:
        return np.asarray(values)[None]
    return multihost_utils.process_allgather(np.asarray(values))


def wait_for_all() -> None:
    gather(False)


def lead_says(value: int) -> int:
    return int(gather(np.int32(value))[0])


def gather_text(text: str) -> list[str]:
    own = np.frombuffer(text.encode()[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES), np.uint8)
    return [row.tobytes().decode(errors="ignore").rstrip() for row in gather(own)]


def all_equal(description: object) -> bool:
    return len(set(gather_text(hashlib.sha256(json.dumps(description).encode()).hexdigest()))) == 1


def is_shared(folder: str | os.PathLike[str]) -> bool:
    """Whether every process sees a file that the lead writes into this local folder."""
    probe = Path(folder, f".probe-{gather_text(uuid.uuid4().hex)[0]}")
    if is_lead():
        with contextlib.suppress(OSError):
            probe.touch()
    wait_for_all()
    shared = bool(gather(os.path.exists(probe)).all())
    with contextlib.suppress(OSError):
        probe.unlink()
    return shared


def lead_does(action: Callable[[], object]) -> None:
    """The others wait for it, and raise what it raises."""
    together(action if is_lead() else lambda: None)


def together[Result](action: Callable[[], Result]) -> Result:
    """Runs an action in every process. If one meets an outage or a mistake, all raise that."""
    message, rank = "", len(_FAILURES)
    try:
        result = action()
    except _FAILURES as error:
        message, rank = str(error), _FAILURES.index(type(error))
    ranks = gather(np.int32(rank))
    if ranks.min() < len(_FAILURES):
        raise _FAILURES[ranks.min()](gather_text(message)[ranks.argmin()])
    return result
