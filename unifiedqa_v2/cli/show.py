"""`uqa show`."""

import itertools
import json
from typing import Annotated

import typer

from unifiedqa_v2.cli import options

_SHOWN = 5


def show(
    name: Annotated[str, typer.Argument(help="A task, a mixture or a file.")],
    split: Annotated[
        str | None, typer.Option(help="Default: train, or else the split that is evaluated.")
    ] = None,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Every example as a line of JSON, not only a few."),
    ] = False,
    without: options.Without = None,
    data_dir: options.DataDir = None,
    column: options.Columns = None,
    index_base: options.IndexBase = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    format: options.QuestionFormat = None,
    template: Annotated[
        str, typer.Option(metavar="NAME", help="unifiedqa, unifiedqa-cased or flan.")
    ] = "unifiedqa",
) -> None:
    """Show what the model will see.

    Example: uqa show arc_easy --split validation
    """
    from unifiedqa_v2.datasets.sources import Selection
    from unifiedqa_v2.qa.templates import template_named

    chosen = template_named(template)
    selection = Selection(
        names=[name],
        without=without or (),
        data_dir=data_dir,
        index_base=index_base,
        format=format,
        columns=column,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )
    if split is None and selection.prepared_sources("train"):
        split = "train"
    for source in selection.sources(split):
        for example in itertools.islice(source.examples(), None if as_json else _SHOWN):
            targets = (chosen.target_text(example, answer) for answer in example.answers)
            shown = {
                "id": example.id,
                "input": chosen.input_text(example),
                "target": next(targets, None),
                "answers": example.answers,
                "options": example.options,
            }
            if as_json:
                print(json.dumps(shown, ensure_ascii=False))
            else:
                print(f"{source.name} {example.id} ({example.format})")
                print(f"  input:  {shown['input']}\n  target: {shown['target'] or '(none)'}\n")
