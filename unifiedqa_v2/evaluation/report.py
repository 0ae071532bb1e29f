"""`report.html`, for one evaluation and for the comparison of two."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from unifiedqa_v2.evaluation import browser, summaries
from unifiedqa_v2.evaluation.bootstrap import Estimate
from unifiedqa_v2.evaluation.browser import Attempt
from unifiedqa_v2.evaluation.comparison import Comparison, Group
from unifiedqa_v2.evaluation.page import render_page
from unifiedqa_v2.evaluation.results import DOMAINS, REPORT_FILE, Results, read_predictions
from unifiedqa_v2.evaluation.scorers import Prediction
from unifiedqa_v2.evaluation.tables import FORMAT_COLOURS
from unifiedqa_v2.storage.files import write_whole


def write_evaluation(folder: epath.Path, results: Results) -> None:
    def attempts(name: str) -> Iterator[tuple[Prediction, list[Attempt]]]:
        for row in read_predictions(folder, name):
            yield row, [Attempt("model", row["prediction"], row["score"])]

    scores = {
        title: [(name, task.score, task.format) for name, task in tasks.items() if task.score]
        for title, tasks in summaries.by_domain(results).items()
    }
    # One dot says no more than its line of the table, and matplotlib is slow to import.
    plots = {title: _intervals(rows, "score") for title, rows in scores.items() if len(rows) > 1}
    page = render_page(
        "report.html",
        title=f"Evaluation of {results.setup.title}",
        tables=summaries.score_tables(results),
        plots=plots,
        notes=list(summaries.score_notes(results)),
        browser=browser.sample({name: attempts(name) for name in results.tasks}),
        **_background({"model": results}),
    )
    write_whole(folder / REPORT_FILE, page)


def comparison_page(comparison: Comparison, groups: Sequence[Group]) -> bytes:
    first, second = comparison.first, comparison.second

    def attempts(name: str) -> Iterator[tuple[Prediction, list[Attempt]]]:
        key = comparison.score_key(name)
        for pair in comparison.pairs(name):
            sides = zip((first, second), pair, strict=True)
            yield pair[0], [Attempt(side.label, row["prediction"], row[key]) for side, row in sides]

    plots = {
        DOMAINS[group.domain]: _intervals(
            [(row.name, row.difference, row.format) for row in (*group.datasets, group.average)],
            f"{second.label} - {first.label}",
            differences=True,
        )
        for group in groups
    }
    return render_page(
        "report.html",
        title=f"{second.label} against {first.label}",
        tables=summaries.comparison_tables(comparison, groups),
        plots=plots,
        notes=list(summaries.comparison_notes(comparison)),
        browser=browser.sample({name: attempts(name) for name in comparison.names}),
        **_background({label: x.results for label, x in comparison.evaluations.items()}),
    )


def _background(models: Mapping[str, Results]) -> dict[str, Any]:
    """What both reports say of their models."""
    names = dict.fromkeys(name for results in models.values() for name in results.curves)
    tasks = dict.fromkeys(name.partition("/")[2] for name in names if "/" in name)
    return {
        "models": models,
        "curves": [_curve(name, models) for name in names if "/" not in name],
        "task_curves": [_losses_of(task, models) for task in tasks],
        "overlaps": {label: summaries.overlap_table(results) for label, results in models.items()},
    }


def _intervals(
    rows: Sequence[tuple[str, Estimate, str]], axis: str, *, differences: bool = False
) -> str:
    from unifiedqa_v2.evaluation import plots

    points = [plots.Point(name, x, FORMAT_COLOURS.get(format, "black")) for name, x, format in rows]
    return plots.intervals(points, f"{axis}, with its 95% interval", differences=differences)


def _curve(name: str, models: Mapping[str, Results]) -> str:
    from unifiedqa_v2.evaluation import plots

    series = {label: results.curves.get(name, {}) for label, results in models.items()}
    return plots.lines(series, "step", name)


def _losses_of(task: str, models: Mapping[str, Results]) -> str:
    from unifiedqa_v2.evaluation import plots

    series = {
        f"{label}, {kind}" if len(models) > 1 else kind: results.curves.get(
            f"{kind} loss/{task}", {}
        )
        for label, results in models.items()
        for kind in ("training", "validation")
    }
    return plots.lines(series, f"step, for {task}", "loss")
