"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.console import Console

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def progress(
    label: str, total: int | None, *, done: int = 0, shown: bool = True
) -> Iterator[Callable[[int, str], None]]:
    """Gives a function that takes how many are done so far, and a note."""
    console = Console(stderr=True)
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
        disable=not (shown and console.is_terminal),
    )
    task = bar.add_task(label, total=total, completed=done, note="")
    last_line = time.monotonic()

    def update(completed: int, note: str) -> None:
        nonlocal last_line
        bar.update(task, completed=completed, note=note)
        if shown and bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            left = bar.tasks[task].time_remaining
            parts = [f"{label} {completed:,}" + (f"/{total:,}" if total else ""), note]
            parts.append(f"{datetime.timedelta(seconds=left)} left" if left else "")
            print(*filter(None, parts), sep="  ", file=sys.stderr)

    with contextlib.nullcontext() if bar.disable else bar:
        yield update
