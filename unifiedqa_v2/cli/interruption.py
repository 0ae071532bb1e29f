"""Makes Ctrl-C end a command promptly and quietly, wherever in JAX it lands."""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

from unifiedqa_v2.errors import Interrupted

_EXIT_CODE = 128 + signal.SIGINT


@contextlib.contextmanager
def ending_at_ctrl_c() -> Iterator[None]:
    """The command still unwinds, and so tidies up."""
    pressed = threading.Event()

    def note(_number: int, frame: FrameType | None) -> None:
        pressed.set()
        # JAX's extensions crash if they are interrupted while they load.
        callers = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if "<frozen importlib._bootstrap>" not in callers:
            raise KeyboardInterrupt
        _press_again()

    # A shell's background job ignores Ctrl-C, and should go on doing so.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, note)
    sys.unraisablehook = _keep_dropped
    try:
        yield
    finally:
        # A normal exit would wait for a compilation to end, and then crash.
        if pressed.is_set():
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            os._exit(_EXIT_CODE)


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """For work that keeps what it has done."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted("stopped; the same command resumes", signal.SIGINT) from None


def _press_again() -> None:
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()


def _keep_dropped(unraisable: sys.UnraisableHookArgs) -> None:
    """Python drops a Ctrl-C that lands in a callback, such as JAX's at each garbage collection."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        _press_again()
    # After one of Orbax's reads or writes fails, the others end with nobody waiting for them.
    elif str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
