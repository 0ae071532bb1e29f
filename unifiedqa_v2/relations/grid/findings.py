"""Draws the grid's results as the paper's tables and figures."""

import math
from collections.abc import Iterable, Sequence

from etils import epath

from unifiedqa_v2.evaluation import plots
from unifiedqa_v2.evaluation.bootstrap import Estimate
from unifiedqa_v2.evaluation.results import RELATIONS_REPORT_FILE
from unifiedqa_v2.evaluation.tables import Table, markdown, show
from unifiedqa_v2.relations.data.build import AMOUNTS
from unifiedqa_v2.relations.grid.claims import CLAIMS, Claim, Result, Scores
from unifiedqa_v2.relations.grid.runs import (
    AS_GIVEN,
    CHALLENGE,
    ENTITIES,
    LEVY_MODEL,
    SQUAD,
    SQUAD_WITH_TOKEN,
    ZERO_SHOT,
)
from unifiedqa_v2.relations.report import NOTES, SCORES, degeneracy, table, write_report
from unifiedqa_v2.runtime import hosts
from unifiedqa_v2.storage import outputs
from unifiedqa_v2.storage.files import write_whole
from unifiedqa_v2.storage.manifests import Manifest, write_manifest

_MANIFEST = Manifest("grid.json", version=1, key="runs", writer="uqa relations grid")
_TABLES_FILE = "tables.md"

_F1, _ACCURACY = ("precision", "recall", "f1"), ("accuracy",)
_ON_SQUAD = (SQUAD, SQUAD_WITH_TOKEN, AS_GIVEN)
# The title, the data of the runs that it lists, their test, and their scores.
_TABLES = (
    ("Table 1: unseen relations, by training data", (SQUAD, "uwre_relation"), ZERO_SHOT, _F1),
    (
        "Table 2: challenge set, by training data",
        (SQUAD, "uwre_entity", "uwre_plus"),
        CHALLENGE,
        _ACCURACY,
    ),
    ("Table 3: unseen relations, by model", _ON_SQUAD, ZERO_SHOT, _F1),
    ("Table 4: challenge set, by model", _ON_SQUAD, CHALLENGE, _ACCURACY),
)
_SERIES = {"UWRE": "uwre", "SQuAD + UWRE": "squad_and_uwre", "SQuAD + UWRE+": "squad_and_uwre_plus"}
# The number, the subject, the series, their test, and their score.
_FIGURES = (
    (2, "unseen entities", ("UWRE", "SQuAD + UWRE"), ENTITIES, "f1"),
    (3, "challenge set", ("SQuAD + UWRE", "SQuAD + UWRE+"), CHALLENGE, "accuracy"),
)


def check_owned(out: epath.Path) -> None:
    names = [
        _TABLES_FILE,
        RELATIONS_REPORT_FILE,
        *(f"figure{number}.svg" for number, *_ in _FIGURES),
    ]
    outputs.check_manifest(out, _MANIFEST, names)


def write_findings(results: Sequence[Result], out: epath.Path) -> None:
    if not hosts.is_lead():
        return
    # First, as it is what marks the other files as ours.
    write_manifest(out, _MANIFEST, {"runs": results})
    scored = Scores(results, out)
    tables = [_claims(scored)] + [
        _table(title, (run for run in results if run["data"] in data), test, scores, scored)
        for title, data, test, scores in _TABLES
    ]
    [squad] = (run for run in results if (run["model"], run["data"]) == (LEVY_MODEL, SQUAD))
    figures = {}
    for number, subject, labels, test, score in _FIGURES:
        title = f"Figure {number}: {subject}, by the amount of UWRE"
        series = {label: _series(results, _SERIES[label]) for label in labels}
        listed = [squad, *(run for runs in series.values() for run in runs)]
        tables.append(_table(title, listed, test, [score], scored))
        figures[title] = _figure(series, squad, test, score)
        write_whole(out / f"figure{number}.svg", figures[title].encode())
    write_whole(out / _TABLES_FILE, markdown(tables, NOTES).encode())
    write_report(out, "Relation extraction through question answering", tables, figures)
    show(tables, [f"The report, with the figures, is {out / RELATIONS_REPORT_FILE}"])


def _series(results: Iterable[Result], prefix: str) -> list[Result]:
    return [run for run in results if run["data"] in (f"{prefix}_{size}" for size in AMOUNTS)]


def _table(
    title: str, runs: Iterable[Result], test: str, scores: Sequence[str], scored: Scores
) -> Table:
    lines = (
        [
            run["model"],
            run["data"],
            degeneracy(run["tasks"]),
            *(f"{run[count]:,}" if count in run else "" for count in ("rows", "steps")),
            f"{run['tasks'][test]['rows']:,}",
            *(_with_interval(scored.of(run, test, score)) for score in scores),
        ]
        for run in runs
    )
    header = [
        "Model",
        "Trained on",
        "Warning",
        "Rows",
        "Steps",
        "Test rows",
        *map(SCORES.__getitem__, scores),
    ]
    return table(title, header, lines, text_columns=3).without_empty_columns()


def _claims(scored: Scores) -> Table:
    def cells(claim: Claim) -> list[str]:
        estimate, verdict = scored.judge(claim)
        measure = f"{'Gain in ' if claim.other else ''}{SCORES[claim.score]}"
        bounds = (("above", claim.least), ("below", claim.most))
        needed = ", ".join(f"{side} {bound}" for side, bound in bounds if math.isfinite(bound))
        return [claim.text, verdict, f"{measure} {needed}", _with_interval(estimate)]

    header = ["Finding", "Appears", "Needs", "Measured (95% interval)"]
    return table("The paper's findings", header, map(cells, CLAIMS), text_columns=3)


def _with_interval(estimate: Estimate) -> str:
    interval = "" if estimate.low is None else f" ({estimate.low:.1f} to {estimate.high:.1f})"
    return f"{estimate.value:.1f}{interval}"


def _figure(series: dict[str, list[Result]], squad: Result, test: str, score: str) -> str:
    points = {
        label: {math.log10(run["uwre_rows"]): run["tasks"][test][score] for run in runs}
        for label, runs in series.items()
    }
    amounts = sorted({amount for line in points.values() for amount in line})
    alone = dict.fromkeys(amounts, squad["tasks"][test][score])
    return plots.lines({"SQuAD alone": alone} | points, "log10 of UWRE rows", SCORES[score])
