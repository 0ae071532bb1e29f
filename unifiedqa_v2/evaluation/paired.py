"""Several evaluations' scores on one task, lined up so that they are resampled together."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from unifiedqa_v2.evaluation.bootstrap import MeanScore, Resampled, passage_key, resample_whole_set
from unifiedqa_v2.evaluation.results import read_predictions
from unifiedqa_v2.evaluation.scorers import LevyScorer, Prediction
from unifiedqa_v2.evaluation.sides import Evaluation

ScoreKey = Literal["score", "paper_score"]


class TaskScores(NamedTuple):
    name: str
    # Each evaluation's score.
    values: np.ndarray
    # For each evaluation: its score on each labelled example, or a whole set's on each resample.
    parts: list[np.ndarray]
    # The passage of each labelled example.
    keys: list[int]
    is_whole_set: bool

    def weighted_sum(self, weights: np.ndarray) -> Resampled:
        """Of the evaluations' scores, such as a difference of means. A resample serves them all."""
        terms = [weight * part for weight, part in zip(weights, self.parts, strict=True) if weight]
        if self.is_whole_set:
            # An evaluation whose metric failed on a resample has none.
            is_complete = len({*map(len, terms)}) == 1
            draws = np.sum(terms, axis=0).tolist() if is_complete else []
            return Resampled(float(weights @ self.values), draws)
        mean = MeanScore(self.name)
        for score, passage in zip(np.sum(terms, axis=0).tolist(), self.keys, strict=True):
            mean.add(score, passage)
        return mean.resampled()


def read_scores(name: str, evaluations: Sequence[Evaluation], key: ScoreKey) -> TaskScores:
    results = [evaluation.results.tasks[name] for evaluation in evaluations]
    parts: list[np.ndarray] = []
    keys: list[int] = []
    for evaluation in evaluations:
        # The predictions beside a `relations.json` may lack their passages.
        scores, needs_keys, found = [], not any(keys), []
        for row in labelled(evaluation, name):
            scores.append(row[key] or 0)
            if needs_keys:
                found.append(passage_key(row["context"]))
        parts.append(np.array(scores, float))
        keys = found or keys
    if is_whole_set := bool(results[0].metrics):
        parts = [np.array(_resamples(evaluation, name, keys)) for evaluation in evaluations]
    values = np.array([getattr(result, key).value for result in results])
    return TaskScores(name, values, parts, keys, is_whole_set)


def labelled(evaluation: Evaluation, name: str) -> Iterator[Prediction]:
    return (row for row in read_predictions(evaluation.folder, name) if row["answers"])


def _resamples(evaluation: Evaluation, name: str, keys: list[int]) -> Sequence[float] | np.ndarray:
    result, scorer = evaluation.results.tasks[name], LevyScorer()
    # A seqio task's metric is another project's code, and its examples have no passages.
    if result.metric != scorer.metric():
        return result.resamples
    # Stored resamples that were drawn without the passages would not pair with the others.
    metrics = resample_whole_set(name, *scorer.whole_set(labelled(evaluation, name)), keys)
    return next(iter(metrics.values())).draws
