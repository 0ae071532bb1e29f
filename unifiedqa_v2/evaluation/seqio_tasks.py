"""Other projects' seqio tasks, scored by their own metrics. Imports TensorFlow."""

import dataclasses
import fnmatch
import importlib
import logging
import math
import numbers
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import seqio
import tensorflow as tf
import tensorflow_datasets as tfds

import unifiedqa_v2.tasks  # noqa: F401  Other projects' mixtures name our tasks.
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.datasets import cards
from unifiedqa_v2.datasets.sources import SEQIO_PREFIX, Selection, Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.scorers import Prediction, WholeSet, prediction
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.example import Example, Format

FEATURES = ("inputs", "targets")

_log = logging.getLogger(__name__)


def import_modules(names: Iterable[str], data_dir: str | None) -> list[ModuleType]:
    if data_dir:
        os.environ["UQA_DATA_DIR"] = data_dir
    # As under `python -m t5x.train`, a module in the current folder is found.
    sys.path.append(os.getcwd())
    try:
        return [*map(importlib.import_module, names)]
    except ModuleNotFoundError as error:
        raise UserError(f"MIXTURE_OR_TASK_MODULE cannot be imported: {error}") from None


def is_known(name: str) -> bool:
    return name in seqio.TaskRegistry.names() or name in seqio.MixtureRegistry.names()


def tasks_and_rates(selection: Selection) -> dict[seqio.Task, float]:
    known = {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()}
    rates: dict[seqio.Task, float] = {}
    for name in selection.names:
        if not {name, SEQIO_PREFIX + name} & known:
            raise cards.unknown_name("seqio task or mixture", name, known)
        found = seqio.get_mixture_or_task(name if name in known else SEQIO_PREFIX + name)
        if isinstance(found, seqio.Mixture):
            rates |= {task: found.get_rate(task) for task in found.tasks}
        else:
            rates[found] = 1.0
    for pattern in selection.without:
        patterns = (pattern, SEQIO_PREFIX + pattern)
        left_out = [t for t in rates if any(fnmatch.fnmatch(t.name, p) for p in patterns)]
        if not left_out:
            raise cards.unknown_name("task to leave out", pattern, (task.name for task in rates))
        rates = {task: rate for task, rate in rates.items() if task not in left_out}
    return rates


def check_vocabulary(task: seqio.Task, vocabulary: Vocabulary) -> None:
    pieces = list(range(len(vocabulary.processor)))
    for name in FEATURES:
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


class _Input(NamedTuple):
    example: Example
    tokens: list[int]
    targets: list[int]


class _Item(NamedTuple):
    """What seqio's metric functions take, for one example."""

    target: Any
    prediction: Any
    log_probability: float | None
    target_log_probability: float | None


class SeqioScorer:
    """Holds a split in memory, as seqio.Evaluator does. An example's id is its place there."""

    paper_metric = None
    scored_as = "paper"

    def __init__(self, task: seqio.Task, split: str, lengths: Lengths) -> None:
        self.task = task
        self.generates = bool(task.predict_metric_fns or task.predict_with_aux_metric_fns)
        self.generates |= not task.score_metric_fns
        if len(task.metric_objs) > len(task.metric_fns):
            _log.warning("%s: its metric_objs are not computed, only its metric_fns", task.name)
        rows = task.get_dataset(dataclasses.asdict(lengths), split, shuffle=False, seed=0)
        self.rows = list(tfds.as_numpy(rows))
        if not self.rows:
            raise UserError(f"the {split} split of {task.name} has no examples")
        self.source = Source(name=task.name, examples=self._examples, fingerprint=str, split=split)

    def metric(self, example: Example) -> str:
        functions = (getattr(fn, "func", fn) for fn in self.task.metric_fns)
        return "+".join(getattr(fn, "__name__", type(fn).__name__) for fn in functions)

    def tokens(self, example: Example) -> list[list[int]]:
        """Of its input and of its target."""
        return [self.rows[int(example.id)][feature].tolist() for feature in FEATURES]

    def predict(self, model: UnifiedQA, examples: Sequence[Example]) -> Iterator[Prediction]:
        inputs = (_Input(example, *self.tokens(example)) for example in examples)
        scores_targets = bool(self.task.score_metric_fns)
        for item, generations, likelihoods, *_ in model.engine.run(
            inputs,
            beams=int(self.generates),
            candidates=lambda items, _: [[x.targets] * scores_targets for x in items],
        ):
            tokens, log_probability = generations[0][:2] if generations else ([], None)
            # seqio has cut the input already, so one that fills the length counts as cut.
            cut = len(item.tokens) >= model.lengths.inputs
            row = prediction(item.example, self._decode("targets", tokens), log_probability, cut)
            yield row | {"target_log_probability": likelihoods[0] if scores_targets else None}

    def whole_set(self, predictions: Iterable[Prediction]) -> WholeSet | None:
        if not self.task.metric_fns:
            return None
        items, postprocess = [], self.task.postprocess_fn
        for row in predictions:
            example, text = self.rows[int(row["id"])], row["prediction"]
            items.append(
                _Item(
                    postprocess(self._text(example, "targets"), example=example, is_target=True),
                    postprocess(text, example=example, is_target=False) if self.generates else None,
                    row["log_probability"],
                    row["target_log_probability"],
                )
            )
        return WholeSet(items, self._metrics)

    def _metrics(self, items: Sequence[_Item]) -> dict[str, float]:
        """Only numbers are kept, not text or images for TensorBoard."""
        targets, predictions, generated, scores = map(list, zip(*items, strict=True))
        found: dict[str, Any] = {}
        for function in self.task.metric_fns:
            if function in self.task.score_metric_fns:
                found |= function(targets=targets, scores=np.array(scores))
            elif function in self.task.predict_metric_fns:
                found |= function(targets=targets, predictions=predictions)
            else:
                aux_values = {"scores": generated}
                found |= function(targets=targets, predictions=predictions, aux_values=aux_values)
        values = {
            k: v.value if isinstance(v, seqio.metrics.Scalar) else v for k, v in found.items()
        }
        return {key: float(value) for key, value in values.items() if _is_number(value)}

    def _examples(self) -> Iterator[Example]:
        for number, row in enumerate(self.rows):
            question, target = (self._text(row, feature) for feature in FEATURES)
            yield Example(
                id=str(number), format=Format.ABSTRACTIVE, question=question, answers=(target,)
            )

    def _text(self, row: dict[str, Any], feature: str) -> str:
        text = row.get(f"{feature}_pretokenized")
        if isinstance(text, (bytes, str)):
            return tf.compat.as_text(text)
        return self._decode(feature, row[feature].tolist())

    def _decode(self, feature: str, tokens: list[int]) -> str:
        return self.task.output_features[feature].vocabulary.decode(tokens)


def _is_number(value: Any) -> bool:
    is_scalar = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    return is_scalar and math.isfinite(value)
