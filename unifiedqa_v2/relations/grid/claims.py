"""Whether each of the paper's findings appears in a grid, by a paired bootstrap."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from unifiedqa_v2.evaluation.bootstrap import Estimate, Resampled, passage_key, resample_whole_set
from unifiedqa_v2.evaluation.results import read_predictions
from unifiedqa_v2.evaluation.scorers import LevyScorer
from unifiedqa_v2.relations.grid.runs import (
    CHALLENGE,
    ENTITIES,
    LEVY_MODEL,
    SQUAD,
    SQUAD_WITH_TOKEN,
    ZERO_SHOT,
)
from unifiedqa_v2.relations.report import degeneracy

Result = Mapping[str, Any]
# A run's model and data.
_Name = tuple[str, str]

# In points: scores that are this close are about as good.
_MARGIN = 5
# A model that fills in most of the challenge rows fails them.
_PASS_MARK = 50


class Claim(NamedTuple):
    """That a run's score, less the other's if there is one, lies from `least` to `most`."""

    text: str
    test: str
    score: str
    run: _Name
    other: _Name | None
    least: float = -math.inf
    most: float = math.inf


_ON_SQUAD, _ON_UWRE = (LEVY_MODEL, SQUAD), (LEVY_MODEL, ENTITIES)
CLAIMS = (
    Claim(
        "SQuAD alone rivals UWRE on unseen relations",
        *(ZERO_SHOT, "f1", _ON_SQUAD, (LEVY_MODEL, ZERO_SHOT)),
        least=-_MARGIN,
    ),
    Claim(
        "SQuAD helps when UWRE rows are few",
        *(ENTITIES, "f1", (LEVY_MODEL, "squad_and_uwre_1k"), (LEVY_MODEL, "uwre_1k")),
        least=0,
    ),
    Claim(
        "Training on UWRE fails the challenge set",
        *(CHALLENGE, "accuracy", _ON_UWRE, None),
        most=_PASS_MARK,
    ),
    Claim(
        "UWRE+ mends that",
        *(CHALLENGE, "accuracy", (LEVY_MODEL, "uwre_plus"), None),
        least=_PASS_MARK,
    ),
    Claim(
        "NoAnswerFound does about as well as the bias",
        *(ZERO_SHOT, "f1", ("bidaf", SQUAD_WITH_TOKEN), _ON_SQUAD),
        least=-_MARGIN,
        most=_MARGIN,
    ),
)


class Scores:
    """Of a grid's runs, each resampled alike from its predictions."""

    def __init__(self, results: Sequence[Result], out: epath.Path) -> None:
        self._runs = {(run["model"], run["data"]): run for run in results}
        self._out = out
        self._resampled = functools.cache(self._resample)

    def of(self, run: Result, test: str, score: str) -> Estimate:
        return self._resampled(run["evaluation"], test)[score].estimate()

    def judge(self, claim: Claim) -> tuple[Estimate, str]:
        runs = [self._runs[name] for name in (claim.run, claim.other) if name]
        own, *others = (self._resampled(x["evaluation"], claim.test)[claim.score] for x in runs)
        for other in others:
            own = Resampled(own.value - other.value, np.subtract(own.draws, other.draws))
        estimate = own.estimate()
        if marks := [*filter(None, (degeneracy(run["tasks"]) for run in runs))]:
            return estimate, f"cannot tell: a model {marks[0]}"
        return estimate, verdict(estimate, claim)

    def _resample(self, folder: str, test: str) -> dict[str, Resampled]:
        rows = list(read_predictions(self._out / folder, test))
        # Rows that were stored without their sentences are drawn one by one.
        keys = (passage_key(row.get("context") or "") for row in rows)
        return resample_whole_set(test, *LevyScorer().whole_set(rows), keys)


def verdict(estimate: Estimate, claim: Claim) -> str:
    low, high = estimate.low, estimate.high
    if low is not None and high is not None:
        if claim.least < low and high < claim.most:
            return "yes"
        if high <= claim.least or claim.most <= low:
            return "no"
    return "cannot tell"
