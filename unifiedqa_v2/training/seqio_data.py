"""Token caches for any registered seqio Task or Mixture. Imports TensorFlow."""

import functools
import hashlib
import inspect
import logging
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import seqio
import tensorflow as tf
from etils import epath

from unifiedqa_v2.datasets.interop.source import PreparedSource
from unifiedqa_v2.datasets.sources import in_catalogue
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.seqio_tasks import (
    FEATURES,
    SeqioScorer,
    check_vocabulary,
    import_modules,
    tasks_and_rates,
)
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.training.config import TrainConfig
from unifiedqa_v2.training.token_cache import TokenCache, Tokenised, open_cache

_BLOCK_EXAMPLES = 512

_log = logging.getLogger(__name__)


def seqio_data(
    config: TrainConfig, vocabulary: Vocabulary
) -> tuple[dict[str, TokenCache], dict[str, float], list[SeqioScorer]]:
    """Each task's cache and rate, and the validation splits of those that are not ours."""
    modules = import_modules(config.task_modules, config.data.data_dir)
    tasks = {task: rate for task, rate in tasks_and_rates(config.data).items() if rate}
    if not tasks:
        raise UserError("every task is left out, or has a rate of 0")
    for task in tasks:
        if "train" not in task.splits:
            raise UserError(f"{task.name} has no train split; leave it out with --without")
        check_vocabulary(task, vocabulary)
    caches = {}
    for task in tasks:
        blocks = functools.partial(_blocks, task, config)
        origin = [task.name, vocabulary.fingerprint, _origin(task, modules, blocks())]
        _log.info("Reading %s", task.name)
        caches[task.name] = open_cache(task.name, origin, config.lengths, blocks)
    rates = {task.name: rate / sum(tasks.values()) for task, rate in tasks.items()}
    if config.mixing.is_set:
        rates = config.mixing.rates({name: len(cache) for name, cache in caches.items()})
    evaluated = tasks if config.schedule.evaluates and not config.validation_files else ()
    scorers = [
        SeqioScorer(task, "validation", config.lengths)
        for task in evaluated
        if "validation" in task.splits and task.metric_fns and not in_catalogue(task.name)
    ]
    return caches, rates, scorers


def _origin(
    task: seqio.Task, modules: list[ModuleType], blocks: Iterator[Tokenised]
) -> list[object]:
    """A description that changes when the task's tokens do."""
    digest = hashlib.sha256()
    if not isinstance(task.source, (seqio.dataset_providers.FileDataSource, PreparedSource)):
        # Nothing tells whether a function's examples have changed, short of reading them all.
        for block in blocks:
            digest.update(pickle.dumps(block))
        return [digest.hexdigest()]
    files = [epath.Path(shard) for shard in task.source.list_shards("train")]
    functions = [getattr(step, "func", step) for step in task.preprocessors]
    code = {getattr(m, "__file__", "") for m in [*modules, *map(inspect.getmodule, functions)]}
    for file in sorted(filter(None, code)):
        digest.update(Path(file).read_bytes())
    stamps = [(str(file), file.stat().length, _modified(file)) for file in files]
    # The first tokens catch what the files and the code do not show, such as a changed argument.
    return [stamps, digest.hexdigest(), next(blocks, None)]


def _modified(file: epath.Path) -> int:
    return file.stat().mtime if "://" in str(file) else os.stat(file).st_mtime_ns


def _blocks(task: seqio.Task, config: TrainConfig) -> Iterator[Tokenised]:
    lengths = dict(zip(FEATURES, (config.lengths.inputs, config.lengths.targets), strict=True))
    dataset = task.get_dataset(lengths, "train", shuffle=False, seed=config.seed, num_epochs=1)
    dataset = dataset.map(lambda example: [(example[f], tf.size(example[f])) for f in FEATURES])
    # Whole batches cross into Python: one example at a time would take most of the time.
    for batch in dataset.padded_batch(_BLOCK_EXAMPLES).as_numpy_iterator():
        inputs, targets = (
            [row[:size].tolist() for row, size in zip(*feature, strict=True)] for feature in batch
        )
        if not all(inputs) or not all(targets):
            raise UserError(f"{task.name} has an example with no input or no target tokens")
        yield inputs, targets
