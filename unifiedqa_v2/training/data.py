"""What a run trains on and is checked on: token caches with their rates, and held-out examples."""

import dataclasses
import hashlib
import heapq
import itertools
import logging
import math
from collections.abc import Iterator

import numpy as np

from unifiedqa_v2.datasets.sources import Source, in_catalogue
from unifiedqa_v2.evaluation.scorers import QuestionScorer, Scorer
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.templates import Template
from unifiedqa_v2.training.config import TrainConfig
from unifiedqa_v2.training.option_order import ShuffledOptions
from unifiedqa_v2.training.token_cache import TokenCache
from unifiedqa_v2.training.tokenising import Tokeniser

# A tenth of a user's file is held out, if that leaves enough on both sides.
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 1000
_FEWEST_TO_HOLD_OUT_FROM = 100

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingData:
    caches: dict[str, TokenCache]
    rates: dict[str, float]
    validation: list[tuple[Source, Scorer]]
    # For the tasks whose options are shuffled.
    options: dict[str, ShuffledOptions] = dataclasses.field(default_factory=dict)

    def targets_in_a_row(self, length: int) -> int:
        """How many target tokens go with a full row of inputs, on average."""
        means = [np.diff(cache.offsets).reshape(-1, 2).mean(0) for cache in self.caches.values()]
        inputs, targets = np.dot([self.rates[name] for name in self.caches], means)
        return math.ceil(length * targets / inputs)

    def describe(self) -> dict[str, dict[str, object]]:
        """All that decides which examples a step gets."""
        return {
            name: {"tokens": cache.fingerprint, "rate": round(self.rates[name], 9)}
            | ({"shuffled options": True} if name in self.options else {})
            for name, cache in self.caches.items()
        }


def load_data(config: TrainConfig, vocabulary: Vocabulary, template: Template) -> TrainingData:
    if config.task_modules:
        data = _from_seqio(config, vocabulary)
    else:
        data = _from_sources(config, vocabulary, template)
    for name, cache in data.caches.items():
        if cache.cut_inputs or cache.cut_targets:
            counts = (len(cache), cache.cut_inputs, cache.cut_targets)
            _log.info(
                "%s: of %d examples, %d inputs and %d targets are cut to length", name, *counts
            )
    own = dataclasses.replace(config.data, names=config.validation_files, without=())
    validation = _with_scorers(own.sources(None)) or data.validation
    return dataclasses.replace(
        data,
        # A task at a rate of 0 is only evaluated.
        caches={name: cache for name, cache in data.caches.items() if data.rates[name]},
        validation=validation if config.schedule.evaluates else [],
    )


def _from_seqio(config: TrainConfig, vocabulary: Vocabulary) -> TrainingData:
    from unifiedqa_v2.training.seqio_data import seqio_data

    caches, rates, scorers = seqio_data(config, vocabulary)
    ours = dataclasses.replace(config.data, names=[*filter(in_catalogue, caches)], without=())
    validation = _with_scorers(ours.prepared_sources("validation"))
    validation += [(scorer.source, scorer) for scorer in scorers]
    return TrainingData(caches=caches, rates=rates, validation=validation)


def _with_scorers(sources: list[Source]) -> list[tuple[Source, Scorer]]:
    return [(source, QuestionScorer.of(source.card)) for source in sources]


def _from_sources(config: TrainConfig, vocabulary: Vocabulary, template: Template) -> TrainingData:
    caches, options, validation = {}, {}, config.data.prepared_sources("validation")
    for source in config.data.sources("train"):
        if not source.card and config.schedule.evaluates and not config.validation_files:
            source, held_out = _hold_out(source)
            validation += held_out
        tokeniser = Tokeniser(source, vocabulary, template, config.lengths, config.evidence_length)
        caches[source.name] = cache = tokeniser.cache()
        if config.shuffle_options and (shuffled := tokeniser.shuffled_options(cache)).count():
            options[source.name] = shuffled
    if config.shuffle_options:
        counts = sum(x.count() for x in options.values()), sum(map(len, caches.values()))
        _log.info("Shuffling the options of %d of the %d examples", *counts)
    mixing = config.mixing.or_else(config.data.default_temperature())
    rates = mixing.rates({name: len(cache) for name, cache in caches.items()})
    scored = _with_scorers(validation)
    return TrainingData(caches=caches, rates=rates, validation=scored, options=options)


def _hold_out(source: Source) -> tuple[Source, list[Source]]:
    """Splits a file by passage, so that no held-out question's passage is trained on."""
    # One pass, in flat memory: the passages of the questions with the lowest hashes are held out.
    counter = itertools.count()
    hashes = (_passage_hash(x) for x, _ in zip(_labelled(source), counter, strict=False))
    lowest = heapq.nsmallest(_MOST_HELD_OUT + 1, hashes)
    total = next(counter)
    wanted = min(_MOST_HELD_OUT, int(total * _HELD_OUT_SHARE))
    if total < _FEWEST_TO_HOLD_OUT_FROM or lowest[wanted] == lowest[0]:
        _log.info("%s has too few questions or passages to hold any out", source.name)
        return source, []

    def part(held_out: bool) -> Source:
        return dataclasses.replace(
            source,
            examples=lambda: (
                x for x in source.examples() if (_passage_hash(x) < lowest[wanted]) == held_out
            ),
            fingerprint=lambda: f"{source.fingerprint()}-{lowest[wanted].hex()}-{held_out}",
        )

    _log.info(
        "Holding out %d of the %d questions in %s", lowest.index(lowest[wanted]), total, source.name
    )
    return part(held_out=False), [part(held_out=True)]


def _labelled(source: Source) -> Iterator[Example]:
    return (example for example in source.examples() if example.answers)


def _passage_hash(example: Example) -> bytes:
    text = example.context.strip() or example.question or example.laid_out
    return hashlib.sha256(text.encode()).digest()
