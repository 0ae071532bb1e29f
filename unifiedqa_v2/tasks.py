"""Importing this registers every seqio Task, Mixture and TFDS builder. It reads only the cards."""

import contextlib
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf
from etils import epath

from unifiedqa_v2.datasets import cards, mixtures
from unifiedqa_v2.datasets.interop import builders
from unifiedqa_v2.datasets.interop.source import PreparedSource
from unifiedqa_v2.datasets.interop.vocabulary import LazyVocabulary
from unifiedqa_v2.datasets.sources import SEQIO_PREFIX
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.qa.matching import is_abstention
from unifiedqa_v2.qa.metrics import METRICS, answers_for, levy

PREFIX = SEQIO_PREFIX
DEFAULT_VOCABULARY = LazyVocabulary()


def output_features(vocabulary: seqio.Vocabulary = DEFAULT_VOCABULARY) -> dict[str, seqio.Feature]:
    """What a task needs to be mixed with ours."""
    return {name: seqio.Feature(vocabulary, add_eos=True) for name in ("inputs", "targets")}


def add_task(
    name: str,
    card: cards.Card | str,
    vocabulary: seqio.Vocabulary = DEFAULT_VOCABULARY,
    data_dir: epath.PathLike | None = None,
) -> seqio.Task:
    """Registers a task of the catalogue under a seqio name."""
    card = cards.card(card) if isinstance(card, str) else card
    metric_fns = [metric_fn(metric) for metric in (card.metric, card.paper_metric) if metric]
    return seqio.TaskRegistry.add(
        name,
        source=PreparedSource(card, data_dir),
        preprocessors=[seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
        output_features=output_features(vocabulary),
        postprocess_fn=postprocess,
        metric_fns=[*metric_fns, levy_scores] if card.levy_scores else metric_fns,
    )


def add_mixture(
    name: str,
    of: str,
    *,
    without: Iterable[str] = (),
    temperature: float | None = None,
    cap: int | None = None,
    rates: Mapping[str, float] | None = None,
    prefix: str = PREFIX,
) -> seqio.Mixture:
    """Registers the mixture `of` under a new name, less some tasks or at other rates.

    A temperature of 1 draws in proportion to size, and a higher one more evenly. `cap` limits the
    size that a task counts as, and `rates` multiplies those of the tasks that it names. With none
    of the three, the mixture keeps its own rates.
    """
    mixing = mixtures.Mixing(temperature, cap, rates).or_else(mixtures.own_temperature(of))
    members = mixtures.members(of, without)

    def rate(task: seqio.Task) -> float:
        # Called when the mixture is read, so that registering it needs no data.
        sizes = {n: seqio.TaskRegistry.get(prefix + n).num_input_examples("train") for n in members}
        return mixing.rates(sizes)[task.name.removeprefix(prefix)]

    names, default_rate = [prefix + task for task in members], rate if mixing.is_set else 1.0
    return seqio.MixtureRegistry.add(name, names, default_rate, mixture_cls=_WholeMixture)


def add_catalogue(
    prefix: str, vocabulary: seqio.Vocabulary, data_dir: epath.PathLike | None = None
) -> None:
    """Registers every task and mixture once more, under a prefix, for another vocabulary."""
    for name, card in cards.catalogue().items():
        add_task(prefix + name, card, vocabulary, data_dir)
    for name in mixtures.catalogue():
        add_mixture(prefix + name, name, prefix=prefix)


def postprocess(text: str, example: Any = None, is_target: bool = False) -> Any:
    """A target becomes its question's gold answers and options. Metrics take predictions raw."""
    if is_target:
        return {key: [*map(tf.compat.as_text, example[key])] for key in ("answers", "options")}
    return tf.compat.as_text(text).strip()


def metric_fn(name: str) -> seqio.MetricFnCallable:
    """One of `uqa score`'s metrics for seqio: its mean over the labelled rows, from 0 to 100."""
    if name not in METRICS:
        raise UserError(f"there is no metric named {name!r}; there are {', '.join(METRICS)}")

    def score(targets: Sequence[Mapping[str, Any]], predictions: Sequence[str]) -> dict[str, float]:
        scores = [
            METRICS[name](prediction, answers_for(name, target["answers"]), target["options"])
            for target, prediction in zip(targets, predictions, strict=True)
            if target["answers"]
        ]
        return {name: 100 * statistics.fmean(scores)} if scores else {}

    return score


def levy_scores(
    targets: Sequence[Mapping[str, Any]], predictions: Sequence[str]
) -> dict[str, float]:
    """The corpus-level scores of relation extraction, from 0 to 100."""
    counts = levy.total(
        levy.count(None if is_abstention(prediction) else prediction, target["answers"])
        for target, prediction in zip(targets, predictions, strict=True)
    )
    return {f"levy_{name}": score for name, score in counts.scores().items()}


class _WholeMixture(seqio.Mixture):
    """seqio would leave out a task that has no training split, with only a line in the log."""

    def get_dataset(
        self, sequence_length: Any = None, split: str = "train", *args: Any, **kwargs: Any
    ) -> Any:
        lacking = [task.name for task in self.tasks if "train" not in task.splits]
        if split == "train" and lacking:
            remedy = "leave them out with add_mixture(..., without=...)"
            raise UserError(f"in {self.name}, {', '.join(lacking)} have no train split; {remedy}")
        return super().get_dataset(sequence_length, split, *args, **kwargs)


def _hide_accelerators() -> None:
    """TensorFlow only feeds data, and would otherwise take the memory that JAX needs."""
    # A program that has already started TensorFlow keeps the devices that it chose.
    with contextlib.suppress(RuntimeError):
        for kind in ("GPU", "TPU"):
            tf.config.set_visible_devices([], kind)


def _register() -> None:
    for name, card in cards.catalogue().items():
        add_task(PREFIX + name, card)
        builders.register(PREFIX + name, card)
    for name in mixtures.catalogue():
        add_mixture(name, name)


_hide_accelerators()
_register()
