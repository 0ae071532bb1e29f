"""The entry point: gathers the commands, and turns a user's mistake into one line."""

import logging
import os
import re
import sys
import traceback

import typer

from unifiedqa_v2.cli import answer, catalogue, export, score, show, train
from unifiedqa_v2.errors import Interrupted, UserError

app = typer.Typer(
    help="Train, evaluate and run UnifiedQA-v2.\n\nExample: uqa answer --model v2-small my.csv",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(answer.answer)
app.command()(train.train)
app.command()(score.score)
app.command()(catalogue.tasks)
app.command()(catalogue.prepare)
app.command()(show.show)
app.command()(export.export)


def main() -> None:
    _set_up_logging()
    try:
        app([re.sub(r"^--gin\.", "--gin_bindings=", argument) for argument in sys.argv[1:]])
    except Interrupted as interruption:
        print(f"uqa: {interruption}", file=sys.stderr)
        sys.exit(interruption.exit_code)
    except (UserError, OSError) as error:
        print(f"uqa: {error}", file=sys.stderr)
        _fail(2)
    except Exception:
        traceback.print_exc()
        _fail(1)


def _set_up_logging() -> None:
    """Our messages go to standard error. Those of TensorFlow, XLA and absl do not."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    logging.basicConfig(format="%(message)s", level=logging.CRITICAL)
    logging.getLogger("unifiedqa_v2").setLevel(logging.INFO)


def _fail(code: int) -> None:
    if os.environ.get("UQA_COORDINATOR"):
        # At a normal exit JAX waits for the other processes, which are waiting for this one.
        sys.stdout.flush()
        os._exit(code)
    sys.exit(code)
