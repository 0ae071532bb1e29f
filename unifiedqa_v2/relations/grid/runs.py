"""Trains and evaluates every model of the grid, and skips what is done."""

import dataclasses
import logging
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from unifiedqa_v2 import locations
from unifiedqa_v2.datasets import mixtures, prepared
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.evaluation.config import EvalConfig
from unifiedqa_v2.evaluation.results import RELATIONS
from unifiedqa_v2.relations import evaluation
from unifiedqa_v2.relations.data.build import AMOUNTS
from unifiedqa_v2.relations.training.config import ReaderTraining
from unifiedqa_v2.relations.training.job import ReaderJob
from unifiedqa_v2.runtime import hosts
from unifiedqa_v2.storage.manifests import read_manifest
from unifiedqa_v2.training import loop

ZERO_SHOT, ENTITIES, CHALLENGE = "uwre_relation", "uwre_entity", "uwre_challenge"
SQUAD, SQUAD_WITH_TOKEN = "squad_negatives", "squad_no_answer_found"
LEVY_MODEL = "bidaf_bias"
# In place of the data, for a model that the grid only scores.
AS_GIVEN = "as given"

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
    # Gives a reader's settings, with these gin macros set.
    configure: Callable[[str, dict[str, object]], ReaderTraining]
    # Further models to score, such as UnifiedQA.
    others: Sequence[str] = ()

    def run(self) -> list[dict[str, Any]]:
        """For each run: its model, data, size and scores."""
        runs = list(self.runs())
        # Nothing should be found missing or mistaken after hours of training.
        configs = [*map(self._config, runs)]
        self._selection([run.data for run in runs]).sources("train")
        self._selection([ZERO_SHOT, ENTITIES, CHALLENGE]).sources("test")
        others = [*map(self._evaluate_other, dict.fromkeys(self.others))]
        results = []
        for number, (run, config) in enumerate(zip(runs, configs, strict=True), 1):
            _log.info("Run %d of %d: %s on %s", number, len(runs), run.model, run.data)
            results.append(self._train_and_evaluate(run, config))
        return results + others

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

    def _config(self, run: Run) -> ReaderTraining:
        folder = self.out / "runs" / f"{run.model}-{run.data}"
        macros: dict[str, object] = {"MODEL_DIR": str(folder), "DATA_DIR": self.data_dir}
        return self.configure(run.model, macros | {"MIXTURE_OR_TASK_NAME": run.data})

    def _train_and_evaluate(self, run: Run, config: ReaderTraining) -> dict[str, Any]:
        job = loop.train(lambda: ReaderJob(config), config.schedule)
        folder, step = config.schedule.run.path, config.schedule.run.saved_steps()[-1]
        data_dir = locations.data_dir(self.data_dir)
        uwre = [task for task in mixtures.members(run.data) if task.startswith("uwre")]
        scores = f"runs/{folder.name}/evaluation-{step}"
        return {
            "model": run.model,
            "data": run.data,
            "rows": len(job.rows),
            "uwre_rows": sum(prepared.count(task, "train", data_dir) for task in uwre),
            "steps": step,
            "summary": job.summary,
            "evaluation": scores,
            "tasks": self._scores(run, folder, self.out / scores),
        }

    def _evaluate_other(self, model: str) -> dict[str, Any]:
        scores = f"others/{urllib.parse.quote(model, safe='')}"
        tests, out = self._selection([ZERO_SHOT, ENTITIES, CHALLENGE]), str(self.out / scores)
        found = evaluation.evaluate(
            EvalConfig(model=model, data=tests, split="test", output_dir=out)
        )
        tasks = found["tasks"] if found else {}
        return {"model": model, "data": AS_GIVEN, "evaluation": scores, "tasks": tasks}

    def _scores(self, run: Run, folder: epath.Path, out: epath.Path) -> dict[str, Any]:
        tests = self._selection(run.tests)
        wanted = {source.name: source.fingerprint() for source in tests.sources("test")}
        before = read_manifest(out, RELATIONS)["tasks"] if (out / RELATIONS.file).exists() else {}
        if hosts.lead_says({name: task["data"] for name, task in before.items()} != wanted):
            evaluation.evaluate(
                EvalConfig(
                    model=str(folder), data=tests, split="test", output_dir=str(out), overwrite=True
                )
            )
        return read_manifest(out, RELATIONS)["tasks"] if hosts.is_lead() else {}

    def _selection(self, names: Sequence[str]) -> Selection:
        return Selection(names=names, data_dir=self.data_dir)
