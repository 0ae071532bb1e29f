"""Two sides' evaluations set against each other, example by example: the numbers of Table 1."""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import bootstrap, seeds
from unifiedqa_v2.evaluation.bootstrap import Estimate, Resampled
from unifiedqa_v2.evaluation.paired import ScoreKey, TaskScores, labelled, read_scores
from unifiedqa_v2.evaluation.results import DOMAINS, TaskResult, check_predictions
from unifiedqa_v2.evaluation.scorers import Prediction
from unifiedqa_v2.evaluation.sides import Evaluation, Side, open_sides


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contrast:
    """One dataset, or the average of several."""

    name: str
    examples: int
    passages: int
    first: float
    second: float
    # Second less first.
    difference: Estimate
    # On how many in 100 of its datasets and sizes the second is ahead. A tie is no win.
    wins: float
    format: str = ""
    split: str = ""
    metric: str = ""


class Group(NamedTuple):
    """A domain's scores, as means over sizes and seeds."""

    domain: str
    datasets: list[Contrast]
    average: Contrast
    # The same for each size alone. Empty where there is only one.
    sizes: Mapping[str, Group]


@dataclasses.dataclass(frozen=True)
class Comparison:
    first: Side
    second: Side
    # Whether to use the authors' scorers where they differ.
    paper: bool

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        """The first side's and then the second's, each under a name of its own."""
        models = self.first.seeds() | self.second.seeds()
        return {
            f"{label} ({place})" if len(evaluations) > 1 else label: evaluation
            for label, evaluations in models.items()
            for place, evaluation in enumerate(evaluations, 1)
        }

    @property
    def names(self) -> list[str]:
        """The tasks that every evaluation has scores for."""
        tasks = [x.results.tasks for x in self._all]
        return [name for name in tasks[0] if all(name in x and x[name].labelled for x in tasks)]

    def score_key(self, name: str) -> ScoreKey:
        has_variant = self.first.results.tasks[name].paper_metric
        return "paper_score" if self.paper and has_variant else "score"

    def pairs(self, name: str) -> Iterator[tuple[Prediction, Prediction]]:
        """From the first evaluation of each side."""
        rows = (labelled(side.evaluations[0], name) for side in (self.first, self.second))
        return zip(*rows, strict=True)

    def groups(self) -> list[Group]:
        return self._groups

    @property
    def _all(self) -> list[Evaluation]:
        return [*self.first.evaluations, *self.second.evaluations]

    @functools.cached_property
    def _groups(self) -> list[Group]:
        groups, results = [], self.first.results.tasks
        for domain in DOMAINS:
            names = [name for name in self.names if results[name].domain == domain]
            if tasks := [read_scores(name, self._all, self.score_key(name)) for name in names]:
                groups.append(self._group(domain, tasks, list(self.first.sizes)))
        return groups

    def _group(self, domain: str, tasks: Sequence[TaskScores], sizes: Sequence[str]) -> Group:
        each = {size: self._group(domain, tasks, [size]) for size in sizes if len(sizes) > 1}
        first, second = (self._shares(side, sizes) for side in (self.first, self.second))
        # For each side and size, the places of its seeds in `_all`.
        models = [np.flatnonzero(x) for x in (*first, *second)]
        weights = first.mean(axis=0), second.mean(axis=0)

        def contrast(values: np.ndarray, difference: Resampled, **rest: Any) -> Contrast:
            samples = [(values[places] / len(sizes)).tolist() for places in models]
            return Contrast(
                first=float(weights[0] @ values),
                second=float(weights[1] @ values),
                difference=seeds.widen(difference.estimate(), samples),
                **rest,
            )

        differences = [task.weighted_sum(weights[1] - weights[0]) for task in tasks]
        datasets = []
        for place, (task, difference) in enumerate(zip(tasks, differences, strict=True)):
            wins = [group.datasets[place].wins for group in each.values()]
            won = statistics.fmean(wins or [100.0 * (difference.estimate().value > 0)])
            datasets.append(contrast(task.values, difference, wins=won, **self._about(task)))
        # A lucky seed is lucky on many datasets, so seeds are compared by their own averages.
        average = contrast(
            np.mean([task.values for task in tasks], axis=0),
            bootstrap.average(differences),
            name="average",
            examples=sum(one.examples for one in datasets),
            passages=sum(one.passages for one in datasets),
            wins=statistics.fmean(one.wins for one in datasets),
        )
        return Group(domain, datasets, average, each)

    def _shares(self, side: Side, sizes: Sequence[str]) -> np.ndarray:
        """A row for each size: how much each of `_all` counts in the side's mean over seeds."""
        folders = [[x.folder for x in side.sizes[size]] for size in sizes]
        own = np.array([[x.folder in some for x in self._all] for some in folders])
        return own / own.sum(axis=1, keepdims=True)

    def _about(self, task: TaskScores) -> dict[str, Any]:
        result = self.first.results.tasks[task.name]
        metric = next(iter(result.metrics), result.metric)
        return {
            "name": task.name,
            "examples": result.labelled,
            "passages": bootstrap.count_passages(task.keys),
            "format": result.format,
            "split": result.split or "",
            "metric": metric if self.score_key(task.name) == "score" else result.paper_metric,
        }


def compare(
    first: Sequence[str],
    second: Sequence[str],
    labels: tuple[str, str] | None = None,
    *,
    over: str | None = None,
    paper: bool = False,
) -> Comparison:
    """Takes each side's folders. Refuses scores not on the same examples, by the same metric."""
    comparison = Comparison(*open_sides(first, second, labels, over), paper)
    evaluations = [*comparison.first.evaluations, *comparison.second.evaluations]
    for (here, ours), (there, theirs) in itertools.combinations(evaluations, 2):
        for name in (name for name in ours.tasks if name in theirs.tasks):
            if reason := _mismatch(ours.tasks[name], theirs.tasks[name]):
                raise UserError(f"cannot compare {name} in {here} and {there}: {reason}")
    if not comparison.names:
        *most, last = *first, *second
        raise UserError(f"{', '.join(most)} and {last} have no task with scores in common")
    for (folder, results), name in itertools.product(evaluations, comparison.names):
        check_predictions(folder, name, results.tasks[name])
    return comparison


def _mismatch(one: TaskResult, other: TaskResult) -> str | None:
    if one.scored_as != other.scored_as:
        return f"one was scored with --as {one.scored_as}, the other with --as {other.scored_as}"
    if one.data_fingerprint != other.data_fingerprint:
        counts = f"{one.examples:,} and {other.examples:,}"
        return f"it was scored on different examples ({counts} of them)"
    first, second = ((x.metric, x.paper_metric, [*x.metrics][:1]) for x in (one, other))
    if first != second:
        return "it was scored by different metrics"
    return None
