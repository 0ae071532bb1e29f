"""How often a job that has crashed is started again, and after how long a pause."""

import argparse
import math
import time
from collections.abc import Iterator

import common

LONGEST_PAUSE = 600


def add_flags(parser: argparse.ArgumentParser, max_restarts: int = 10) -> None:
    parser.add_argument(
        "--max-restarts",
        type=common.not_negative,
        default=max_restarts,
        help="after crashes, not preemptions (default: %(default)s)",
    )
    parser.add_argument(
        "--restart-seconds",
        type=common.not_negative,
        default=10,
        help=f"the pause after a crash, which doubles up to {LONGEST_PAUSE} (default: %(default)s)",
    )
    parser.add_argument(
        "--forget-seconds",
        type=common.not_negative,
        default=6 * 3600,
        help="crashes this far apart do not add up (default: %(default)s)",
    )


def shell_variables(options: argparse.Namespace) -> str:
    """The same settings, for the scripts that restart a job from inside its cluster."""
    return f"""final=" {" ".join(map(str, common.FINAL))} "
preempted={common.PREEMPTED}
max_restarts={options.max_restarts}
first_pause={options.restart_seconds}
longest_pause={LONGEST_PAUSE}
forget_seconds={options.forget_seconds}
"""


def pauses(first: float) -> Iterator[float]:
    pause = min(first, LONGEST_PAUSE)
    while True:
        yield pause
        pause = min(2 * pause, LONGEST_PAUSE)


class Crashes:
    """Counts the crashes that follow closely on one another."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.restarted_at = -math.inf
        self._forget()

    def pause_after(self, code: int) -> float | None:
        """Announces a restart, and gives the seconds to wait first. None if none is left."""
        if time.monotonic() - self.restarted_at >= self.options.forget_seconds:
            self._forget()
        self.count += 1
        if self.count > (most := self.options.max_restarts):
            return None
        pause = next(self.pauses)
        self.restarted_at = time.monotonic() + pause
        common.say(f"exit code {code}; restart {self.count} of {most} in {pause} s")
        return pause

    def _forget(self) -> None:
        self.count, self.pauses = 0, pauses(self.options.restart_seconds)
