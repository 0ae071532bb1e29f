"""Levy's scores as tables: in the terminal, and in a page with the look of the other reports."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from etils import epath

from unifiedqa_v2.evaluation.page import render_page
from unifiedqa_v2.evaluation.results import RELATIONS_REPORT_FILE, REPORT_FILE
from unifiedqa_v2.evaluation.tables import Line, Table, show
from unifiedqa_v2.qa.example import Format
from unifiedqa_v2.storage.files import write_whole

SCORES = {"precision": "Precision", "recall": "Recall", "f1": "F1", "accuracy": "Accuracy"}
NOTES = (
    'A correct "no answer" adds to accuracy alone. An answer to a negative costs precision.',
    "Where no row has an answer, as in the challenge set, only accuracy has a meaning.",
    "A model that answers at most 1% of rows, or at least 99%, is marked as such.",
)
_DEGENERATE_SHARE = 0.01


def degeneracy(tasks: Mapping[str, Mapping[str, Any]]) -> str:
    """Says so if a model never or always answers. Tasks with answers tell, if there are any."""
    telling = [task for task in tasks.values() if task["positives"]] or tasks.values()
    rows, positives, answered = (
        sum(task[name] for task in telling) for name in ("rows", "positives", "answered")
    )
    if answered <= _DEGENERATE_SHARE * rows:
        return "never answers"
    is_always = positives < rows and rows - answered <= _DEGENERATE_SHARE * rows
    return "always answers" if is_always else ""


def table(
    title: str, header: Sequence[str], lines: Iterable[Sequence[str]], text_columns: int = 1
) -> Table:
    return Table(title, header, [Line(cells, Format.EXTRACTIVE) for cells in lines], text_columns)


def write_report(
    out: epath.Path, title: str, tables: Sequence[Table], figures: Mapping[str, str]
) -> None:
    """A figure goes under the table with its title."""
    values = {"title": title, "tables": tables, "figures": figures, "notes": NOTES}
    write_whole(
        out / RELATIONS_REPORT_FILE, render_page("relations.html", package=__package__, **values)
    )


def write_evaluation(results: Mapping[str, Any], out: epath.Path) -> None:
    tasks = results["tasks"]
    mark = degeneracy(tasks)
    by_relation = [
        _scores(f"{name}, by relation", "Relation", task["relations"], mark)
        for name, task in tasks.items()
        if task["relations"]
    ]
    tables = [_scores("Scores", "Task", tasks, mark), *by_relation]
    write_report(out, f"Relation extraction by {results['model']}", tables, {})


def show_evaluation(results: Mapping[str, Any], out: epath.Path) -> None:
    notes = [f"Each relation's scores are in {out / RELATIONS_REPORT_FILE}"]
    notes.append(f"Intervals and examples are in {out / REPORT_FILE}")
    show([_scores("Scores", "Task", results["tasks"], degeneracy(results["tasks"]))], notes)


def _scores(title: str, kind: str, counts: Mapping[str, Mapping[str, Any]], mark: str) -> Table:
    def cells(own: Mapping[str, Any]) -> list[str]:
        shown = SCORES if own["positives"] else ["accuracy"]
        counts = [f"{own[name]:,}" for name in ("rows", "positives")]
        return [*counts, *(f"{own[name]:.1f}" if name in shown else "-" for name in SCORES)]

    lines = ([name, *cells(own)] for name, own in counts.items())
    title += f" (the model {mark})" if mark else ""
    return table(title, [kind, "Rows", "Positives", *SCORES.values()], lines)
