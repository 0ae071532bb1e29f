"""Results and comparisons as tables and notes, which the terminal and the report both show."""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence

from unifiedqa_v2.evaluation import cells, table_1
from unifiedqa_v2.evaluation.bootstrap import FEW_PASSAGES, RESAMPLES, WHOLE_SET_RESAMPLES
from unifiedqa_v2.evaluation.comparison import Comparison, Group
from unifiedqa_v2.evaluation.results import DOMAINS, Results, TaskResult
from unifiedqa_v2.evaluation.tables import Line, Table

_NAMES_LISTED = 8
_WAYS = {"paper": "the raw text, with long inputs cut", "answer": "what `uqa answer` returns"}


def by_domain(results: Results) -> dict[str, dict[str, TaskResult]]:
    groups = {
        title: {name: task for name, task in results.tasks.items() if task.domain == domain}
        for domain, title in DOMAINS.items()
    }
    return {title: tasks for title, tasks in groups.items() if tasks}


def score_tables(results: Results) -> list[Table]:
    header = ["dataset", "split", "metric", "examples", "cut", "score", "95% interval"]
    tables = []
    for title, tasks in by_domain(results).items():
        lines = [line for name, task in tasks.items() for line in _score_lines(name, task)]
        if len(scores := [task.score.value for task in tasks.values() if task.score]) > 1:
            lines.append(
                Line(["average", "", "", "", "", f"{statistics.fmean(scores):.1f}", "", ""])
            )
        tables.append(Table(title, [*header, "paper's scorer"], lines, text_columns=3))
    return [table.without_empty_columns() for table in (*tables, *_abstention_table(results))]


def _abstention_table(results: Results) -> Iterator[Table]:
    header = ["dataset", "answerable", "answerable score", "unanswerable", "unanswerable score"]
    lines = []
    for name, task in results.tasks.items():
        if found := task.abstention:
            formats = [",", ".1f", ",", ".1f", ".2f", ".1f"]
            values = zip(dataclasses.astuple(found), formats, strict=True)
            shown = ("" if value is None else format(value, digits) for value, digits in values)
            lines.append(Line([name, *shown], task.format))
    if lines:
        header += ["best --min-score", "score with it"]
        yield Table("With and without an answer", header, lines)


def _score_lines(name: str, task: TaskResult) -> Iterator[Line]:
    examples = f"{task.examples:,}"
    if task.examples < task.available:
        examples += f" of {task.available:,}"
    for metric, score in task.metrics.items() or [(task.metric or "unlabelled", task.score)]:
        digits = cells.digits(score.value) if score and task.metrics else ".1f"
        shown = [name, task.split or "", metric, examples, _share(task.cut, task.examples)]
        shown += [cells.value(score, digits), cells.interval(score, digits)]
        yield Line([*shown, cells.value(task.paper_score)], task.format)


def score_notes(results: Results) -> Iterator[str]:
    for way, meaning in _WAYS.items():
        if names := [name for name, task in results.tasks.items() if task.scored_as == way]:
            yield f"Scored on {meaning} (--as {way}): {_listed(names)}."
    if any(x.abstention and x.abstention.best_min_score for x in results.tasks.values()):
        yield "The best --min-score is chosen on these questions, so it will gain less on others."
    for name, task in results.tasks.items():
        if 0 < task.labelled < task.examples:
            yield f"{name}: only the {task.labelled:,} examples that have answers are scored."
    if len(results.tasks) > 1 and any(len(task.metrics) > 1 for task in results.tasks.values()):
        yield "Of a dataset's metrics, the first counts in an average."
    yield from _few_passages({name: x.passages or x.labelled for name, x in results.tasks.items()})
    yield from overlap_notes(results)


def overlap_table(results: Results) -> Table:
    header = ["dataset", "leaked from", "same example", "same question", "same passage"]
    lines = []
    for name, task in results.tasks.items():
        if (found := task.overlap) and (found.examples or found.questions or found.passages):
            counts = (found.examples, found.questions, found.passages)
            shares = [f"{count:,} ({_share(count, task.examples)})" for count in counts]
            scores = [cells.value(task.score), cells.value(found.score_without)]
            lines.append(Line([name, ", ".join(found.sources), *shares, *scores], task.format))
    table = Table("Overlap", [*header, "score", "without leaks"], lines, text_columns=2)
    return table.without_empty_columns()


def overlap_notes(results: Results) -> Iterator[str]:
    check = results.overlap_check
    if not check or not check.checked:
        reason = f": found none of {check.against}" if check else ""
        yield f"Overlap could not be checked{reason}."
        return
    found = {name: task.overlap for name, task in results.tasks.items() if task.overlap}
    leaks = {name: overlap for name, overlap in found.items() if overlap.examples}
    yield f"Overlap was checked against {check.against}{'' if leaks else '; no example leaks'}."
    if check.unavailable:
        yield f"Not found, so not checked against: {_listed(check.unavailable)}."
    if unchecked := [name for name in results.tasks if name not in found]:
        yield f"Overlap could not be checked for {_listed(unchecked)}."
    for name, overlap in leaks.items():
        yield (
            f"Leak: {overlap.examples:,} of the {results.tasks[name].examples:,} examples of "
            f"{name} are in the training data ({_listed(list(overlap.sources))})."
        )


def comparison_tables(comparison: Comparison, groups: Sequence[Group]) -> list[Table]:
    return [table_1.table(comparison, group) for group in groups]


def comparison_notes(comparison: Comparison) -> Iterator[str]:
    names, tasks = comparison.names, comparison.first.results.tasks
    everyone = {label: x.results for label, x in comparison.evaluations.items()}
    for label, evaluation in comparison.evaluations.items():
        yield f"{label} is {evaluation.results.setup.title}, from {evaluation.folder}."
    of_whole_sets = any(tasks[name].metrics for name in names)
    fewer = f" ({WHOLE_SET_RESAMPLES} for a metric of a whole set)" if of_whole_sets else ""
    yield (
        f"Intervals are from {RESAMPLES:,} paired resamples of each dataset{fewer}, "
        "in which questions that share a passage stay together."
    )
    yield from _seed_notes(comparison)
    setups = [results.setup.identity() for results in everyone.values()]
    for setting in setups[0]:
        values = dict.fromkeys(str(setup[setting]) for setup in setups if setup[setting])
        if setting != "model_fingerprint" and len(values) > 1:
            yield f"The {setting} differs: {' and '.join(values)}."
    everything = dict.fromkeys(name for results in everyone.values() for name in results.tasks)
    if left_out := [name for name in everything if name not in names]:
        yield f"Left out, as unlabelled or not in every evaluation: {', '.join(left_out)}."
    yield from _few_passages({x.name: x.passages for g in comparison.groups() for x in g.datasets})
    overlaps = {label: list(overlap_notes(results)) for label, results in everyone.items()}
    for note in dict.fromkeys(note for notes in overlaps.values() for note in notes):
        labels = [label for label, notes in overlaps.items() if note in notes]
        yield note if len(labels) == len(overlaps) else f"{', '.join(labels)}: {note}"
    if len(everyone) > 2:
        one, other = (side.evaluations[0].folder for side in (comparison.first, comparison.second))
        yield f"The answers that report.html shows are those of {one} and {other}."


def _seed_notes(comparison: Comparison) -> Iterator[str]:
    seeds = comparison.first.seeds() | comparison.second.seeds()
    single = [label for label, evaluations in seeds.items() if len(evaluations) == 1]
    if len(single) == len(seeds):
        yield "Intervals do not cover the seed of training, as each model has one evaluation."
        return
    yield "A score is the mean over seeds, and intervals also cover the spread between seeds."
    if single:
        yield f"With one evaluation, so the seed is not covered: {_listed(single)}."


def _few_passages(counts: Mapping[str, int]) -> Iterator[str]:
    if few := [name for name, count in counts.items() if 0 < count < FEW_PASSAGES]:
        yield (
            f"Under {FEW_PASSAGES} passages or separate questions, too few for a sound interval: "
            f"{_listed(few)}."
        )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(names[:_NAMES_LISTED]) + more


def _share(count: int, total: int) -> str:
    return "<0.1%" if 0 < count < total / 1000 else f"{count / total:.1%}"
