"""What a model's run folder says of its training: the data, and the curves."""

import contextlib
import dataclasses
import json
import logging
import os
import statistics
from typing import Any, NamedTuple

import gin
import numpy as np
from etils import epath

from unifiedqa_v2 import configuration
from unifiedqa_v2.datasets import mixtures
from unifiedqa_v2.datasets.sources import Selection, Source, catalogue_name, in_catalogue, is_file
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.formats.run import EVALUATIONS_FILE, GIN_FILE, METRICS_FILE, read_manifest

_ASSUMED_MIXTURE = "unifiedqa_v2"
_MOST_POINTS = 100

_log = logging.getLogger(__name__)


class TrainingData(NamedTuple):
    description: str
    # None for what cannot be found on this machine.
    sources: dict[str, Source | None]


def training_data(run: epath.Path | None, data_dir: str | None) -> TrainingData:
    if run is None:
        description = f"the train splits of {_ASSUMED_MIXTURE}, as the model does not name its data"
        names, selection = mixtures.members(_ASSUMED_MIXTURE), Selection(names=())
    else:
        description = "the run's training data"
        names, selection = list(read_manifest(run)["data"]), _selection(run)
    found: dict[str, Source] = {}
    # The run's own data folder wins, where it is still there.
    for folder in dict.fromkeys([data_dir, selection.data_dir or data_dir]):
        tasks = Selection(names=[*filter(in_catalogue, names)], data_dir=folder)
        found |= {source.name: source for source in tasks.prepared_sources("train")}
    for path in filter(is_file, selection.names):
        with contextlib.suppress(UserError):
            [source] = dataclasses.replace(selection, names=[path]).sources("train")
            found[path if path in names else os.path.basename(path)] = source
    return TrainingData(
        description, {name: found.get(name) or found.get(catalogue_name(name)) for name in names}
    )


def curves(run: epath.Path, step: int) -> dict[str, dict[int, float]]:
    """Up to the step that is evaluated. Neighbouring points of a long run are averaged."""
    losses = [(line["step"], line["loss"]) for line in _lines(run / METRICS_FILE)]
    scores = [
        (line["step"], statistics.fmean(line["scores"].values()))
        for line in _lines(run / EVALUATIONS_FILE)
    ]
    found = {}
    for name, curve in [("training loss", losses), ("mean validation score", scores)]:
        if points := [point for point in curve if point[0] <= step]:
            parts = np.array_split(np.array(points), min(len(points), _MOST_POINTS))
            found[name] = {int(part[-1, 0]): float(part[:, 1].mean()) for part in parts}
    return found


def _lines(path: epath.Path) -> list[dict[str, Any]]:
    try:
        # A run that is still training may be in the middle of the last line.
        return [*map(json.loads, path.read_text().split("\n")[:-1])] if path.exists() else []
    except ValueError:
        _log.warning("%s is damaged, so the report lacks its curve", path)
        return []


def _selection(run: epath.Path) -> Selection:
    """Replaces the gin settings in force, which the command has read by now."""
    gin.external_configurable(Selection)
    gin.clear_config()
    try:
        gin.parse_config((run / GIN_FILE).read_text(), skip_unknown=True)
        return configuration.build(Selection)
    # The file may be gone or edited, and gin raises many kinds of error.
    except Exception:
        _log.warning("%s cannot be read, so the run's own files are not found", run / GIN_FILE)
        return Selection(names=())
