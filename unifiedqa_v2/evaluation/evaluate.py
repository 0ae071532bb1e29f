"""An evaluation from start to finish. It reads in the order that it runs."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence

from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import history, overlap, report
from unifiedqa_v2.evaluation.folder import Folder, check_owned, check_writable
from unifiedqa_v2.evaluation.identity import describe_setup
from unifiedqa_v2.evaluation.predictions import predict
from unifiedqa_v2.evaluation.results import Results, Setup
from unifiedqa_v2.evaluation.tasks import Task, find_sources, survey
from unifiedqa_v2.inference.unifiedqa import UnifiedQA
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.formats.run import run_folder
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.runtime import hosts, startup
from unifiedqa_v2.runtime.progress import progress
from unifiedqa_v2.storage.locks import claim

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """`gin/runs/eval.gin` fills it in and explains it."""

    model: str
    # None: the model's own.
    lengths: Lengths | None
    overrides: Overrides
    data: Selection
    split: str | None
    limit: int | None
    output_dir: str
    overwrite: bool

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise UserError(f"the limit must be at least 1, not {self.limit}")


def evaluate(config: EvalConfig) -> Results | None:
    """Gives the folder's results on the lead process. The others never touch the folder."""
    sources = find_sources(config.data, config.split)
    startup.start()
    lead = hosts.is_lead()
    path = user_path(config.output_dir)
    if lead:
        check_writable(path)
        check_owned(path)
    tasks = survey(sources, config.limit)
    stored = open_model(config.model)
    lengths = config.lengths or stored.lengths
    setup = describe_setup(config.model, stored, lengths, config.overrides)
    _check_processes_agree(setup, tasks)

    with claim(path) if lead else contextlib.nullcontext():
        folder = Folder(path, setup, tasks, overwrite=config.overwrite) if lead else None
        # A folder that is already complete needs no weights.
        _predict(tasks, functools.cache(lambda: _load(stored, lengths, config.overrides)), folder)
        if folder:
            _write_up(folder, config)
    hosts.wait_for_all()
    return folder.results if folder else None


def _load(stored: StoredModel, lengths: Lengths, overrides: Overrides) -> UnifiedQA:
    model = UnifiedQA.load(stored, lengths=lengths, overrides=overrides)
    _log.info("Evaluating on %s", model.describe())
    return model


def _predict(tasks: Sequence[Task], model: Callable[[], UnifiedQA], folder: Folder | None) -> None:
    # Hosts may see different files, and would hang if one ran a batch that another skipped.
    todo = [t for t in tasks if hosts.lead_says(bool(folder and t.name in folder.results.pending))]
    done = resumed = 0
    total = sum(task.data.examples for task in todo)
    with progress("Evaluating", total, shown=bool(folder and todo)) as show:
        for task in todo:
            for block in task.blocks():
                show(done, task.name)
                if hosts.lead_says(bool(folder and folder.has_block(task, block))):
                    resumed += len(block)
                else:
                    predictions = list(predict(model(), block, task.source.card))
                    if folder:
                        folder.add_block(task, predictions)
                done += len(block)
            if folder:
                folder.finish(task)
    if reused := sum(task.data.examples for task in tasks) - total + resumed:
        _log.info("Reused %s saved predictions", f"{reused:,}")


def _write_up(folder: Folder, config: EvalConfig) -> None:
    results, run = folder.results, run_folder(user_path(config.model))
    if run:
        results.curves = history.curves(run, results.setup.step or 0)
    overlap.check(folder.path, results, history.training_data(run, config.data.data_dir))
    folder.save()
    report.write_evaluation(folder.path, results)


def _check_processes_agree(setup: Setup, tasks: Sequence[Task]) -> None:
    if not hosts.all_equal(repr([setup.identity(), *(task.data for task in tasks)])):
        raise UserError("the processes do not all see the same model and data")
