"""The entry point: gathers the commands, and turns a user's mistake into one line."""

import os
import sys

import typer

from unifiedqa_v2.cli import catalogue, score
from unifiedqa_v2.errors import UserError

app = typer.Typer(
    help="Train, evaluate and run UnifiedQA-v2.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(catalogue.tasks)
app.command()(catalogue.prepare)
app.command()(score.score)


@app.callback()
def _quieten_libraries() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        print(f"uqa: {error}", file=sys.stderr)
        sys.exit(2)
