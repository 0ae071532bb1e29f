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
        str,
        typer.Option(
            help="squad_f1, squad_em, squad2_f1, squad2_em, yesno_f1, drop_f1, drop_em, rouge_l,"
            " tweetqa_bleu1, qaconv_f1 or choice. Add _paper for the scorer of UnifiedQA's authors."
        ),
    ],
    index_base: options.IndexBase = None,
) -> None:
    """Score predictions: a line with a score from 0 to 1 for each, and the mean on standard error.

    Example: uqa score --metric squad_f1 predictions.jsonl
    """
    from unifiedqa_v2.datasets.user_files.predictions import read_predictions
    from unifiedqa_v2.qa.metrics import METRICS

    if metric not in METRICS:
        raise UserError(f"there is no metric {metric!r}; choose from {', '.join(METRICS)}")
    total, scored, unlabelled = 0.0, 0, 0
    rows = read_predictions(file, with_options=metric.startswith("choice"), index_base=index_base)
    for row in rows:
        value = METRICS[metric](row.text, row.answers, row.options) if row.answers else None
        print(json.dumps(({"id": row.id} if row.id else {}) | {"score": value}))
        if value is None:
            unlabelled += 1
        else:
            total, scored = total + value, scored + 1
    summary = f"mean {total / scored:.4f} over {scored:,}" if scored else "nothing scored"
    left_out = f"; {unlabelled:,} without answers" if unlabelled else ""
    print(f"{metric}: {summary}{left_out}", file=sys.stderr)
