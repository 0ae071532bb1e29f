"""What a model's run folder says of its training: the data, and the curves."""

import collections
import contextlib
import dataclasses
import logging
import os
import statistics
from typing import NamedTuple

import numpy as np

from unifiedqa_v2.datasets import mixtures
from unifiedqa_v2.datasets.sources import Selection, Source, catalogue_name, in_catalogue, is_file
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.storage.run_folder import EVALUATIONS_FILE, GIN_FILE, METRICS_FILE, RunFolder

_ASSUMED_MIXTURE = "unifiedqa_v2"
_MOST_POINTS = 100

_log = logging.getLogger(__name__)


class TrainedOn(NamedTuple):
    description: str
    # None for what cannot be found on this machine.
    sources: dict[str, Source | None]


def trained_on(run: RunFolder | None, data_dir: str | None) -> TrainedOn:
    if run is None:
        description = f"the train splits of {_ASSUMED_MIXTURE}, as the model does not name its data"
        names, selection = mixtures.members(_ASSUMED_MIXTURE), Selection(names=())
    else:
        description = "the run's training data"
        names, selection = list(run.manifest()["data"]), _selection(run)
    found: dict[str, Source] = {}
    # The run's own data folder wins, where it is still there.
    for folder in dict.fromkeys([data_dir, selection.data_dir or data_dir]):
        tasks = Selection(names=[*filter(in_catalogue, names)], data_dir=folder)
        found |= {source.name: source for source in tasks.prepared_sources("train")}
    for path in filter(is_file, selection.names):
        with contextlib.suppress(UserError):
            [source] = dataclasses.replace(selection, names=[path]).sources("train")
            found[path if path in names else os.path.basename(path)] = source
    return TrainedOn(
        description, {name: found.get(name) or found.get(catalogue_name(name)) for name in names}
    )


def curves(run: RunFolder, step: int) -> dict[str, dict[int, float]]:
    """Up to the step that is evaluated. Neighbouring points of a long run are averaged.

    One task's curve is named as in `training loss/TASK`.
    """
    by_name = collections.defaultdict[str, list[tuple[int, float]]](list)
    for line in run.records(METRICS_FILE):
        for field in (field for field in line if field.partition("/")[0] == "loss"):
            by_name[f"training {field}"].append((line["step"], line[field]))
    for line in run.records(EVALUATIONS_FILE):
        score = statistics.fmean(line["scores"].values() or [0])
        by_name["mean validation score"].append((line["step"], score))
        for task, loss in line.get("losses", {}).items():
            by_name[f"validation loss/{task}"].append((line["step"], loss))
    found = {}
    for name, curve in by_name.items():
        if points := [point for point in curve if point[0] <= step]:
            parts = np.array_split(np.array(points), min(len(points), _MOST_POINTS))
            found[name] = {int(part[-1, 0]): float(part[:, 1].mean()) for part in parts}
    return found


def _selection(run: RunFolder) -> Selection:
    settings = run.settings()
    if not (names := settings.get("Selection.names")):
        _log.warning("%s cannot be read, so the run's own files are not found", run.path / GIN_FILE)
    fields = ("data_dir", "index_base", "format", "columns", "encoding", "skip_bad_rows")
    given = {x: settings[f"Selection.{x}"] for x in fields if f"Selection.{x}" in settings}
    return Selection(names=[names] if isinstance(names, str) else names or (), **given)
