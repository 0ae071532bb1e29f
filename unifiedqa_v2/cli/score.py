"""`uqa score`: one metric over a file of predictions."""

import json
import sys
from typing import Annotated

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.errors import UserError


def score(
    file: Annotated[
        str,
        typer.Argument(help="Rows of prediction, answers and options; - for standard input."),
    ],
    metric: Annotated[
        str | None,
        typer.Option(
            help="f1, em, squad_f1, squad_em, squad2_f1, squad2_em, yesno_f1, drop_f1, drop_em,"
            " rouge_l, tweetqa_bleu1, qaconv_f1 or choice. Add _paper for the scorer of UnifiedQA's"
            " authors. Default: choice for a row with options, and otherwise f1."
        ),
    ] = None,
    gold: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The questions, to score the output of `uqa answer`."),
    ] = None,
    column: options.Columns = None,
    index_base: options.IndexBase = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
) -> None:
    """Score predictions: a line with a score from 0 to 1 for each, and the mean on standard error.

    Example: uqa score --metric squad_f1 predictions.jsonl

    Example: uqa score answers.jsonl --gold questions.csv
    """
    from unifiedqa_v2.datasets.user_files.predictions import read_answers, read_predictions
    from unifiedqa_v2.datasets.user_files.settings import FileSettings, column_names
    from unifiedqa_v2.qa.metrics import METRICS, default_metric

    if metric and metric not in METRICS:
        raise UserError(f"there is no metric {metric!r}; choose from {', '.join(METRICS)}")
    total, scored, unlabelled = 0.0, 0, 0
    with_options, used = metric.startswith("choice") if metric else None, set()
    settings = FileSettings(
        columns=column_names(column),
        index_base=index_base,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )
    if gold:
        rows = read_answers(file, gold, settings)
    else:
        rows = read_predictions(file, with_options=with_options, settings=settings)
    for row in rows:
        if with_options and not row.options:
            raise UserError(f"{metric} needs options, and question {row.id} of {gold} has none")
        used.add(name := metric or default_metric(row.options))
        value = METRICS[name](row.text, row.answers, row.options) if row.answers else None
        print(json.dumps(({"id": row.id} if row.id else {}) | {"score": value}))
        if value is None:
            unlabelled += 1
        else:
            total, scored = total + value, scored + 1
    summary = f"mean {total / scored:.4f} over {scored:,}" if scored else "nothing scored"
    left_out = f"; {unlabelled:,} without answers" if unlabelled else ""
    print(f"{'+'.join(sorted(used))}: {summary}{left_out}", file=sys.stderr)
