"""Flags that several commands share."""

from typing import Annotated

import typer

Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A Hugging Face id or folder, a run folder, a t5x checkpoint, or v2-small ... v2-11b.",
    ),
]
DataDir = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Where prepared data lives. Default: UQA_DATA_DIR."),
]
IndexBase = Annotated[
    int | None, typer.Option(help="0 or 1, where answers are the positions of options.")
]
Without = Annotated[
    list[str] | None,
    typer.Option(metavar="TASK", help="Leave out a task, or a pattern like 'arc_*'. Repeatable."),
]
GinFiles = Annotated[
    list[str] | None,
    typer.Option("--gin_file", metavar="FILE", help="A path, or a name under gin/. Repeatable."),
]
GinBindings = Annotated[
    list[str] | None,
    typer.Option(
        "--gin_bindings", metavar="NAME=VALUE", help="Also written --gin.NAME=VALUE. Repeatable."
    ),
]
