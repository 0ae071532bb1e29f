"""Token caches for any registered seqio Task or Mixture. Imports TensorFlow."""

import fnmatch
import functools
import hashlib
import importlib
import inspect
import logging
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import seqio
import tensorflow as tf
from etils import epath

import unifiedqa_v2.tasks  # noqa: F401  Other projects' mixtures name our tasks.
from unifiedqa_v2.datasets import cards, mixtures
from unifiedqa_v2.datasets.interop.source import PreparedSource
from unifiedqa_v2.datasets.sources import SEQIO_PREFIX
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.training.config import TrainConfig
from unifiedqa_v2.training.token_cache import Block, TokenCache, open_cache

_BLOCK_EXAMPLES = 512
_FEATURES = ("inputs", "targets")

_log = logging.getLogger(__name__)


def seqio_caches(
    config: TrainConfig, vocabulary: Vocabulary
) -> tuple[dict[str, TokenCache], dict[str, float]]:
    """The cache and the rate of each task of the configured mixture."""
    if config.data.data_dir:
        os.environ["UQA_DATA_DIR"] = config.data.data_dir
    modules = [_import(name) for name in config.task_modules]
    tasks = _tasks_and_rates(config)
    for task in tasks:
        _check(task, vocabulary)
    caches = {}
    for task in tasks:
        blocks = functools.partial(_blocks, task, config)
        origin = [task.name, vocabulary.fingerprint, _origin(task, modules, blocks())]
        _log.info("Reading %s", task.name)
        caches[task.name] = open_cache(task.name, origin, config.lengths, blocks)
    if config.mixing_temperature is None:
        return caches, {task.name: rate / sum(tasks.values()) for task, rate in tasks.items()}
    return caches, mixtures.rates({n: len(c) for n, c in caches.items()}, config.mixing_temperature)


def _import(name: str) -> object:
    # As under `python -m t5x.train`, a module in the current folder is found.
    sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(f"MIXTURE_OR_TASK_MODULE {name} cannot be imported: {error}") from None


def _tasks_and_rates(config: TrainConfig) -> dict[seqio.Task, float]:
    known = {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()}
    rates: dict[seqio.Task, float] = {}
    for name in config.data.names:
        if not {name, SEQIO_PREFIX + name} & known:
            raise cards.unknown_name("seqio task or mixture", name, known)
        found = seqio.get_mixture_or_task(name if name in known else SEQIO_PREFIX + name)
        if isinstance(found, seqio.Mixture):
            rates |= {task: found.get_rate(task) for task in found.tasks}
        else:
            rates[found] = 1.0
    for pattern in config.data.without:
        patterns = (pattern, SEQIO_PREFIX + pattern)
        left_out = [t for t in rates if any(fnmatch.fnmatch(t.name, p) for p in patterns)]
        if not left_out:
            raise cards.unknown_name("task to leave out", pattern, (task.name for task in rates))
        rates = {task: rate for task, rate in rates.items() if task not in left_out}
    if not any(rates.values()):
        raise UserError("every task is left out, or has a rate of 0")
    return {task: rate for task, rate in rates.items() if rate}


def _check(task: seqio.Task, vocabulary: Vocabulary) -> None:
    if "train" not in task.splits:
        raise UserError(f"{task.name} has no train split; leave it out with --without")
    pieces = list(range(len(vocabulary.processor)))
    for name in _FEATURES:
        if name not in task.output_features:
            raise UserError(f"{task.name} has no feature named {name}")
        theirs = getattr(task.output_features[name].vocabulary, "tokenizer", None)
        if (
            theirs is None
            or len(theirs) < len(pieces)
            or theirs.id_to_piece(pieces) != vocabulary.processor.id_to_piece(pieces)
        ):
            raise UserError(
                f"{task.name} tokenises its {name} with another vocabulary than the model's; "
                "for a model that starts from random weights, set VOCABULARY_PATH"
            )


def _origin(task: seqio.Task, modules: list[object], blocks: Iterator[Block]) -> list[object]:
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


def _blocks(task: seqio.Task, config: TrainConfig) -> Iterator[Block]:
    lengths = dict(zip(_FEATURES, (config.lengths.inputs, config.lengths.targets), strict=True))
    dataset = task.get_dataset(lengths, "train", shuffle=False, seed=config.seed, num_epochs=1)
    dataset = dataset.map(lambda example: [(example[f], tf.size(example[f])) for f in _FEATURES])
    # Whole batches cross into Python: one example at a time would take most of the time.
    for batch in dataset.padded_batch(_BLOCK_EXAMPLES).as_numpy_iterator():
        inputs, targets = (
            [row[:size].tolist() for row, size in zip(*feature, strict=True)] for feature in batch
        )
        if not all(inputs) or not all(targets):
            raise UserError(f"{task.name} has an example with no input or no target tokens")
        yield inputs, targets
