"""Trains and evaluates every model of the grid, and skips what is done."""

import dataclasses
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets import mixtures, prepared
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.model.formats.run import saved_steps
from unifiedqa_v2.relations import evaluation
from unifiedqa_v2.relations.data.build import AMOUNTS
from unifiedqa_v2.relations.models.reader import Reader
from unifiedqa_v2.relations.training.launch import train_reader

ZERO_SHOT, ENTITIES, CHALLENGE = "uwre_relation", "uwre_entity", "uwre_challenge"
SQUAD, SQUAD_WITH_TOKEN = "squad_negatives", "squad_no_answer_found"
LEVY_MODEL = "bidaf_bias"

_log = logging.getLogger(__name__)


class Run(NamedTuple):
    model: str
    data: str
    # A model that has seen the entity split has seen every relation, so has no zero-shot score.
    tests: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid:
    out: epath.Path
    data_dir: str | None = None
    gin_files: Sequence[str] = ()
    gin_bindings: Sequence[str] = ()

    def run(self) -> list[dict[str, Any]]:
        """For each run: its model, data, size and scores."""
        runs = list(self.runs())
        # Nothing should be found missing after hours of training.
        self._selection([run.data for run in runs]).sources("train")
        self._selection([ZERO_SHOT, ENTITIES, CHALLENGE]).sources("test")
        results = []
        for number, run in enumerate(runs, 1):
            _log.info("Run %d of %d: %s on %s", number, len(runs), run.model, run.data)
            results.append(self._train_and_evaluate(run))
        return results

    def runs(self) -> Iterator[Run]:
        every_test, known_relations = (ZERO_SHOT, ENTITIES, CHALLENGE), (ENTITIES, CHALLENGE)
        yield Run(LEVY_MODEL, SQUAD, every_test)
        yield Run(LEVY_MODEL, "uwre_relation", (ZERO_SHOT,))
        yield Run(LEVY_MODEL, "uwre_entity", known_relations)
        yield Run(LEVY_MODEL, "uwre_plus", known_relations)
        yield Run("bidaf", SQUAD_WITH_TOKEN, every_test)
        yield Run("fastqa", SQUAD_WITH_TOKEN, every_test)
        for amount in AMOUNTS:
            if prepared.is_prepared(f"uwre_{amount}", "train", locations.data_dir(self.data_dir)):
                for data in ("uwre", "squad_and_uwre", "squad_and_uwre_plus"):
                    yield Run(LEVY_MODEL, f"{data}_{amount}", known_relations)

    def _train_and_evaluate(self, run: Run) -> dict[str, Any]:
        folder = self.out / "runs" / f"{run.model}-{run.data}"
        macros = {
            "MODEL_DIR": str(folder),
            "MIXTURE_OR_TASK_NAME": run.data,
            "DATA_DIR": self.data_dir,
        }
        job = train_reader(run.model, self.gin_files, self.gin_bindings, macros)

        step = saved_steps(folder)[-1]
        data_dir = locations.data_dir(self.data_dir)
        uwre = [task for task in mixtures.members(run.data) if task.startswith("uwre")]
        return {
            "model": run.model,
            "data": run.data,
            "rows": len(job.rows),
            "uwre_rows": sum(prepared.count(task, "train", data_dir) for task in uwre),
            "steps": step,
            "summary": job.summary,
            "tasks": self._scores(run, folder, folder / f"evaluation-{step}"),
        }

    def _scores(self, run: Run, folder: epath.Path, out: epath.Path) -> dict[str, Any]:
        sources = self._selection(run.tests).sources("test")
        if (path := out / evaluation.RESULTS_FILE).exists():
            before = json.loads(path.read_bytes())
            scored = {name: task["data"] for name, task in before["tasks"].items()}
            if scored == {source.name: source.fingerprint() for source in sources}:
                return before["tasks"]
        return evaluation.evaluate(lambda: Reader.load(folder), str(folder), sources, out)["tasks"]

    def _selection(self, names: Sequence[str]) -> Selection:
        return Selection(names=names, data_dir=self.data_dir)
