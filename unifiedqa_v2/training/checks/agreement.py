"""How the hosts of a check share what they found, and learn of each other's failures.

`runtime/hosts.py` agrees through the devices, which are among the things in doubt here, and on
which the other hosts may still be waiting for one that has failed. So these messages go through
JAX's coordinator, where a wait can time out. All hosts must make the same calls, in order.
"""

import itertools
import json
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax

# JAX has no public name for the coordinator's store.
from jax._src.distributed import global_state

from unifiedqa_v2.storage.retries import cause_of

# For how long a host that failed on its devices waits to see if the others fail too.
_SECONDS_TO_FOLLOW = 120.0
_FOR_EVER = 1e6
_MOST_NAMED = 3


class Failure(Exception):
    """Every host has raised it, at the same point, so they can all go on to the next check."""


class Abandoned(Exception):
    """Some hosts did not answer, so no further check can run."""


class Agreement:
    def __init__(self, patience_seconds: float) -> None:
        """A patience of 0 has no limit."""
        self._patience = patience_seconds or _FOR_EVER
        self._rounds = itertools.count()

    @property
    def is_first(self) -> bool:
        """Unlike `hosts.is_lead`, it needs no devices."""
        return global_state.process_id == 0

    def alone[Result](self, action: Callable[[], Result]) -> Result:
        """Runs, on every host, an action that does not involve the others."""
        return self._attempt(action, self._patience)

    def jointly[Result](self, action: Callable[[], Result]) -> Result:
        """Runs an action in which a failure may leave the other hosts waiting."""
        return self._attempt(action, min(self._patience, _SECONDS_TO_FOLLOW))

    def gather(self, value: Any = None) -> dict[str, Any]:
        """Each host's JSON value, by the host's name."""
        return self._exchange(value, "", self._patience)

    def check_same(self, description: str) -> None:
        if len({*(found := self.gather(description)).values()}) > 1:
            raise Failure(f"the hosts differ: {_by_host(found, len(found))}")

    def _attempt[Result](
        self, action: Callable[[], Result], seconds_after_failure: float
    ) -> Result:
        try:
            result = action()
        except Failure, Abandoned:
            raise
        except Exception as error:
            self._exchange(None, _describe(error), seconds_after_failure)
        self.gather()
        return result

    def _exchange(self, value: Any, cause: str, seconds: float) -> dict[str, Any]:
        own = [_host_name(), value, cause]
        replies = self._replies(own, seconds) if global_state.client else [own]
        causes = {name: cause for name, _, cause in filter(None, replies) if cause}
        failures = _by_host(causes, len(replies))
        if silent := [f"process {index}" for index, reply in enumerate(replies) if not reply]:
            silence = f"no word from {_listed(silent)} in {seconds:g} s"
            raise Abandoned(f"{failures}; then {silence}" if failures else silence)
        if failures:
            raise Failure(failures)
        return {name: value for name, value, _ in filter(None, replies)}

    def _replies(self, own: list[Any], seconds: float) -> list[list[Any] | None]:
        client: Any = global_state.client
        folder, deadline = f"uqa-check/{next(self._rounds)}", time.monotonic() + seconds
        client.key_value_set(f"{folder}/{global_state.process_id}", json.dumps(own))

        def reply(index: int) -> list[Any] | None:
            milliseconds = max(100, int(1000 * (deadline - time.monotonic())))
            try:
                return json.loads(client.blocking_key_value_get(f"{folder}/{index}", milliseconds))
            except jax.errors.JaxRuntimeError:
                return None

        return [reply(index) for index in range(global_state.num_processes)]


def _host_name() -> str:
    process = f" (process {global_state.process_id})" if global_state.client else ""
    return socket.gethostname() + process


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return (
            f"out of memory ({cause_of(error)}). See that nothing else uses the devices; then set "
            "REMAT=True, raise NUM_MICROBATCHES, or use more devices (`uqa plan` says how many)"
        )
    # Our own errors, and the system's, say all in one line.
    is_plain = isinstance(error, OSError) or type(error).__module__.startswith("unifiedqa_v2")
    return str(error) if is_plain else f"{type(error).__name__}: {cause_of(error)}"


def _by_host(texts: Mapping[str, str], hosts: int) -> str:
    groups: dict[str, list[str]] = {}
    for name, text in texts.items():
        groups.setdefault(text, []).append(name)
    # The rarest first, since the odd one out is the likeliest cause.
    parts = [
        f"on {'every host' if len(names) == hosts > 1 else _listed(names)}: {text}"
        for text, names in sorted(groups.items(), key=lambda group: len(group[1]))
    ]
    return _listed(parts, "; ")


def _listed(items: list[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - _MOST_NAMED} more"] if len(items) > _MOST_NAMED else []
    return separator.join([*items[:_MOST_NAMED], *more])
