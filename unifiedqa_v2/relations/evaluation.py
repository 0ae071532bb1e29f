"""`uqa relations evaluate`: the one evaluation, with Levy's scores, and each relation's beside."""

import collections
import dataclasses
import logging
from typing import Any

from etils import epath

from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import evaluate as evaluations
from unifiedqa_v2.evaluation import results as stored
from unifiedqa_v2.evaluation.config import EvalConfig
from unifiedqa_v2.evaluation.identity import describe_reader
from unifiedqa_v2.evaluation.scorers import LevyScorer
from unifiedqa_v2.evaluation.tasks import Task, find_sources, survey
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.qa.metrics import levy
from unifiedqa_v2.relations import report
from unifiedqa_v2.relations.models.reader import Reader, reader_run
from unifiedqa_v2.runtime import hosts
from unifiedqa_v2.storage import outputs
from unifiedqa_v2.storage.manifests import write_manifest

_log = logging.getLogger(__name__)


def evaluate(config: EvalConfig) -> dict[str, Any] | None:
    """Gives what `relations.json` holds, on the lead process."""
    if config.task_modules:
        raise UserError("`uqa evaluate` scores seqio tasks; leave out MIXTURE_OR_TASK_MODULE")
    tasks = [_task(source, config.limit) for source in find_sources(config.data, config.split)]
    out, names = user_path(config.output_dir), [stored.RELATIONS_REPORT_FILE]
    evaluations.begin(config)
    hosts.lead_does(lambda: outputs.check_manifest(out, stored.RELATIONS, names))
    if run := reader_run(path := user_path(config.model)):
        setup = describe_reader(config.model, run)
        model = evaluations.OpenedModel(setup, lambda: Reader.load(path))
    else:
        model = evaluations.open_t5(config, open_model(config.model))
    summary = None
    if results := evaluations.evaluate(model, tasks, config):
        scored = {name: x for name, x in results.tasks.items() if x.metric == LevyScorer().metric()}
        by_task = {name: _by_relation(out, name, result) for name, result in scored.items()}
        summary = {"model": config.model, "tasks": by_task}
        write_manifest(out, stored.RELATIONS, summary)
        report.write_evaluation(summary, out)
    hosts.wait_for_all()
    return summary


def _task(source: Source, limit: int | None) -> Task:
    counts = collections.Counter(bool(example.answers) for example in source.examples())
    if not counts[True]:
        raise UserError(f"{source.name} has no gold answers to score against")
    if counts[False]:
        _log.warning("%s: %d questions have no gold, and are left out", source.name, counts[False])
    labelled = dataclasses.replace(
        source, examples=lambda: (x for x in source.examples() if x.answers)
    )
    task = survey(labelled, LevyScorer(), limit)
    # As `relations.json` has always known the data, so that all such folders can be compared.
    is_whole = task.data.examples == task.data.available
    fingerprint = source.fingerprint() if is_whole else task.digest
    data = dataclasses.replace(task.data, domain="other", data_fingerprint=fingerprint)
    return dataclasses.replace(task, name=source.name, data=data)


def _by_relation(out: epath.Path, name: str, result: stored.TaskResult) -> dict[str, Any]:
    counts = collections.defaultdict(list)
    for row in stored.read_predictions(out, name):
        counts[row["relation"]].append(levy.count(row["prediction"], row["answers"]))
    totals = {relation: levy.total(rows) for relation, rows in sorted(counts.items())}
    relations = {relation: total.to_json() for relation, total in totals.items() if relation}
    data = {"split": result.split, "data": result.data_fingerprint}
    return data | levy.total(totals.values()).to_json() | {"relations": relations}
