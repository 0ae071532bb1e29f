"""An evaluation from start to finish, of any model on any tasks."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import history, overlap, report
from unifiedqa_v2.evaluation.config import EvalConfig
from unifiedqa_v2.evaluation.folder import ResultsFolder, check_owned
from unifiedqa_v2.evaluation.identity import describe_setup
from unifiedqa_v2.evaluation.results import Results, Setup, has_results, read_results
from unifiedqa_v2.evaluation.tasks import Task, own_tasks, with_seqio_tasks
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.config import MIXED
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.runtime import hosts, startup
from unifiedqa_v2.runtime.progress import progress
from unifiedqa_v2.storage.locks import claim
from unifiedqa_v2.storage.run_folder import RunFolder

_log = logging.getLogger(__name__)


class OpenedModel(NamedTuple):
    setup: Setup
    # Called only if there is work to do. Gives what the tasks' scorers take.
    load: Callable[[], Any]


def evaluate_t5(config: EvalConfig) -> Results | None:
    """`uqa evaluate`. A wrong name or a bad row shows before a model is downloaded."""
    tasks = [] if config.task_modules else own_tasks(config.data, config)
    begin(config)
    stored = open_model(config.model)
    tasks = tasks or with_seqio_tasks(config, stored.vocabulary, config.lengths or stored.lengths)
    if config.min_score and (raw := [x.name for x in tasks if x.data.scored_as == "paper"]):
        raise UserError(f"--min-score applies to answers, so for {raw[0]} add --as answer")
    return evaluate(open_t5(config, stored), tasks, config)


def begin(config: EvalConfig) -> None:
    startup.start()
    hosts.lead_does(lambda: check_owned(user_path(config.output_dir)))


def open_t5(config: EvalConfig, stored: StoredModel) -> OpenedModel:
    config = _in_the_type_it_began_in(config)
    load = functools.partial(
        UnifiedQA.load,
        stored,
        lengths=config.lengths,
        overrides=config.overrides,
        template=config.template,
        min_score=config.min_score,
    )
    return OpenedModel(describe_setup(stored, config), load)


def _in_the_type_it_began_in(config: EvalConfig) -> EvalConfig:
    """A CPU's default follows its processor, and a folder may have begun on another."""
    is_chosen = config.overrides.dtype or config.overwrite or jax.default_backend() != "cpu"
    if (
        is_chosen
        or jax.process_count() > 1
        or not has_results(path := user_path(config.output_dir))
    ):
        return config
    dtype = read_results(path).setup.dtype.partition(" ")[0]
    if dtype not in ("float32", MIXED):
        return config
    return dataclasses.replace(config, overrides=dataclasses.replace(config.overrides, dtype=dtype))


def evaluate(model: OpenedModel, tasks: Sequence[Task], config: EvalConfig) -> Results | None:
    """Gives the folder's results on the lead process. The others never touch the folder."""
    if not hosts.all_equal(repr([model.setup.identity(), *(task.data for task in tasks)])):
        raise UserError("the processes do not all see the same model and data")

    @functools.cache
    def load() -> Any:
        loaded = model.load()
        _log.info("Evaluating on %s", loaded.describe())
        return loaded

    path, lead = user_path(config.output_dir), hosts.is_lead()
    with claim(path) if lead else contextlib.nullcontext():
        folder = ResultsFolder(path, model.setup, tasks, config.overwrite) if lead else None
        _predict(tasks, load, folder)
        if folder:
            _write_up(folder, config)
    hosts.wait_for_all()
    return folder.results if folder else None


def _predict(tasks: Sequence[Task], load: Callable[[], Any], folder: ResultsFolder | None) -> None:
    # Hosts may see different files, and would hang if one ran a batch that another skipped.
    todo = [t for t in tasks if hosts.lead_says(bool(folder and t.name in folder.results.pending))]
    done = resumed = 0
    total = sum(task.data.examples for task in todo)
    with progress("Evaluating", total, shown=bool(folder and todo)) as show:
        for task in tasks:
            for block in task.blocks() if task in todo else ():
                show(done, task.name)
                if hosts.lead_says(bool(folder and folder.has_block(task, block))):
                    resumed += len(block)
                else:
                    predictions = list(task.scorer.predict(load(), block))
                    if folder:
                        folder.add_block(task, block, predictions)
                done += len(block)
            if folder:
                folder.finish(task)
    if reused := sum(task.data.examples for task in tasks) - total + resumed:
        _log.info("Reused %s saved predictions", f"{reused:,}")


def _write_up(folder: ResultsFolder, config: EvalConfig) -> None:
    results, run = folder.results, RunFolder.containing(user_path(config.model))
    if run:
        results.curves = history.curves(run, results.setup.step or 0)
    overlap.check(folder.path, results, history.trained_on(run, config.data.data_dir))
    folder.save()
    report.write_evaluation(folder.path, results)
