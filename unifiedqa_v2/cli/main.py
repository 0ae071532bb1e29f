"""The entry point: gathers the commands, and turns a user's mistake into one line."""

import contextlib
import io
import itertools
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import typer

from unifiedqa_v2.cli import (
    answer,
    catalogue,
    check,
    compare,
    evaluate,
    export,
    plan,
    relations,
    score,
    serve,
    show,
    train,
)
from unifiedqa_v2.cli.interruption import ending_at_ctrl_c
from unifiedqa_v2.errors import MISTAKES, Interrupted, Outage, UserError
from unifiedqa_v2.storage.files import send_epath_to_bucket

app = typer.Typer(
    help="Train, evaluate and run UnifiedQA-v2.\n\nExample: uqa answer --model v2-small my.csv",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(answer.answer)
app.command()(serve.serve)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command(context_settings=compare.SETTINGS)(compare.compare)
app.command()(score.score)
app.command()(catalogue.tasks)
app.command()(catalogue.prepare)
app.command()(show.show)
app.command()(plan.plan)
app.command()(check.check)
app.command()(export.export)
app.add_typer(relations.app, name="relations")


@ending_at_ctrl_c()
def main() -> None:
    _set_up_logging()
    _set_up_output()
    send_epath_to_bucket()
    # JAX would leave a quarter of a GPU's memory unused. `uqa plan` counts on this share.
    # It refuses to start if both of its names for the setting are set.
    if not os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION"):
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.9")
    try:
        app([*_for_typer(sys.argv[1:])])
    except Interrupted as interruption:
        print(f"uqa: {interruption}", file=sys.stderr)
        sys.exit(interruption.exit_code)
    except (UserError, Outage, OSError) as error:
        print(f"uqa: {error}", file=sys.stderr)
        # A full disk or a lost connection may pass, so a launcher should try again.
        _fail(2 if isinstance(error, MISTAKES) else 1)
    except Exception:
        traceback.print_exc()
        _fail(1)


def _for_typer(arguments: list[str]) -> Iterator[str]:
    """It knows neither `--gin.NAME=VALUE`, nor many values for a flag, as `--documents *.md`."""
    flag = ""
    for before, argument in itertools.pairwise(["", *arguments]):
        if argument.startswith("-"):
            flag = argument
        elif flag == "--documents" != before:
            yield flag
        yield re.sub(r"^--gin\.", "--gin_bindings=", argument)


class _LossyFile(io.FileIO):
    """A log on a full disk, or a terminal that has gone, is no reason to stop the work."""

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            super().write(data)
        return len(data)


def _set_up_logging() -> None:
    """Our messages go to standard error. Those of TensorFlow, XLA and absl do not."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if (stream := sys.__stderr__) and stream is sys.stderr:
        lossy = _LossyFile(2, "w", closefd=False)
        sys.stderr = io.TextIOWrapper(lossy, stream.encoding, stream.errors, line_buffering=True)
    logging.basicConfig(format="%(message)s", level=logging.CRITICAL)
    logging.getLogger("unifiedqa_v2").setLevel(logging.INFO)
    # Orbax abandons its other writes when one fails, and the failure itself is reported.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
    # Of a workbook's styles and extensions, which we do not read.
    warnings.filterwarnings("ignore", module="openpyxl")


def _set_up_output() -> None:
    """What we print is JSON Lines or a user's own text, so UTF-8 whatever the locale."""
    if os.environ.get("UQA_COORDINATOR"):
        # The library that connects CPU processes reports on standard output, among the answers.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    elif isinstance(sys.stdout, io.TextIOWrapper):
        # By line, so that a closed pipe shows in the command, not as noise while Python exits.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors, line_buffering=True)


def _fail(code: int) -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # The failure was to write there, and Python would report it again as it exits.
        sys.stdout = io.StringIO()
    if os.environ.get("UQA_COORDINATOR"):
        # At a normal exit JAX waits for the other processes, which are waiting for this one.
        os._exit(code)
    sys.exit(code)
