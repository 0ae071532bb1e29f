"""Flags that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from unifiedqa_v2.settings.gin_files import Flags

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
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=NAME",
        help="A file's name for a column, such as question=prompt or options=a,b,c. Repeatable.",
    ),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of text files, such as cp1252. Default: UTF-8.")
]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Go on without a file's bad rows, and count them.")
]
QuestionFormat = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help="extractive, abstractive or yes_no, for rows that declare none. Default: guessed.",
    ),
]
Template = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="unifiedqa, unifiedqa-cased or flan. Default: the model's."),
]
MinScore = Annotated[
    float | None, typer.Option(min=0, max=1, metavar="S", help="Give no answer below this score.")
]
Documents = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH...",
        help="Files and folders of text, Markdown or JSON Lines, to seek the answers in.",
    ),
]
Quantize = Annotated[
    str | None, typer.Option(metavar="int8", help="Hold the weights in a byte each.")
]
Without = Annotated[
    list[str] | None,
    typer.Option(metavar="TASK", help="Leave out a task, or a pattern like 'arc_*'. Repeatable."),
]
Limit = Annotated[int | None, typer.Option(metavar="N", help="A fixed random sample of each task.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace results of another model or other data.")
]
LoraRank = Annotated[
    int | None, typer.Option(metavar="N", help="Train adapters of this rank on a frozen model.")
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


def flags(files: list[str] | None, bindings: list[str] | None, **macros: object) -> Flags:
    """A command's own flags are gin macros. One that is not given is None, empty or False."""
    from unifiedqa_v2.settings.gin_files import Flags

    given = {name: value for name, value in macros.items() if value != [] and value is not False}
    return Flags(files or (), bindings or (), given)
