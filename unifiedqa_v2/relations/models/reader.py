"""A trained BiDAF or FastQA, which answers as `UnifiedQA.answer_stream` does."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util
from jax.sharding import Mesh

from unifiedqa_v2.answering.answers import Answer, best_supported
from unifiedqa_v2.model.devices import describe_devices
from unifiedqa_v2.model.formats.run import SavedWeights
from unifiedqa_v2.model.formats.stored import finite
from unifiedqa_v2.model.precision import full_precision
from unifiedqa_v2.model.sharding import MeshShape, distribute, make_mesh, sharding
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.relations.data.no_answer_found import without_token
from unifiedqa_v2.relations.models.bidaf import BiDAF
from unifiedqa_v2.relations.models.config import ReaderConfig
from unifiedqa_v2.relations.models.fastqa import FastQA
from unifiedqa_v2.relations.models.features import Inputs, Window, make_inputs, windows
from unifiedqa_v2.relations.models.spans import Best, Pointers, best_span
from unifiedqa_v2.relations.models.stored_words import stored_words
from unifiedqa_v2.relations.models.words import WORD, Words
from unifiedqa_v2.storage.run_folder import RunFolder

Network = BiDAF | FastQA
Weights = dict[str, jax.Array]

_ROWS_ON_A_DEVICE = 32
_ROUND_WINDOWS = 2048


def make_network(config: ReaderConfig, words: Words, mixed: bool = False) -> Network:
    return (BiDAF if config.architecture == "bidaf" else FastQA)(config, words.learnt_rows, mixed)


def data_mesh() -> Mesh:
    """Readers are small, so every device holds all the weights."""
    return make_mesh(MeshShape(data=jax.device_count()), jax.devices())


@functools.partial(jax.jit, static_argnums=0)
def random_weights(network: Network, seed: int) -> Weights:
    config = network.config
    words = Words([""], np.zeros((0, config.word_size), np.float32))
    inputs = make_inputs([Window([], [], [])], 1, words, config)
    variables = network.init(jax.random.key(seed), inputs, words.vectors)
    return traverse_util.flatten_dict(variables["params"], sep="-")


def point(network: Network, weights: Weights, *arguments: Any, **options: Any) -> Pointers:
    variables = {"params": traverse_util.unflatten_dict(weights, sep="-")}
    with full_precision("bfloat16" if network.mixed else "float32"):
        return network.apply(variables, *arguments, **options)  # type: ignore[return-value]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _best(network: Network, mesh: Mesh, weights: Weights, inputs: Inputs, frozen: Any) -> Best:
    config = network.config
    pointers = point(network, weights, inputs, frozen)
    best = best_span(
        pointers,
        config.longest_answer,
        zero_is_a_word=config.abstention == "token",
        against_all=config.abstains_against == "all_spans",
    )
    return jax.lax.with_sharding_constraint(best, sharding(mesh))


def reader_run(model: epath.Path) -> RunFolder | None:
    """The run that this model is of, if it is a reader."""
    run = RunFolder.containing(model)
    return run if run and run.manifest()["kind"] != "t5" else None


class Reader:
    def __init__(self, config: ReaderConfig, words: Words, weights: Weights) -> None:
        self.config, self.words, self.weights = config, words, weights
        self.network = make_network(config, words)
        self.mesh = data_mesh()
        self.frozen = distribute(words.vectors, self.mesh)

    @classmethod
    def load(cls, path: epath.Path) -> Reader:
        """`RUN/checkpoints/STEP`, or the newest checkpoint of `RUN`."""
        run = RunFolder.containing(path) or RunFolder(path)
        manifest = run.manifest()
        words = stored_words(run, manifest)
        mesh = data_mesh()
        saved = SavedWeights(run, path)
        arrays = {name: finite(saved.read(name), name, saved.folder) for name in saved.checksums}
        weights = {name: distribute(array, mesh) for name, array in arrays.items()}
        return cls(ReaderConfig(**manifest["model"]), words, weights)

    def describe(self) -> str:
        return f"{describe_devices()} in float32"

    def answer_stream(self, questions: Iterable[Example]) -> Iterator[Answer]:
        """Answers in input order. A long context is read in windows."""
        for asked in self._rounds(questions):
            spans = iter(self._spans([window for _, own in asked for window in own]))
            for example, own in asked:
                answer = best_supported([[_answer(example, w, *next(spans))] for w in own], 1)
                cut = len(WORD.findall(example.question)) > self.config.question_length
                yield dataclasses.replace(answer, cut=cut)

    def _rounds(self, questions: Iterable[Example]) -> Iterator[list[tuple[Example, list[Window]]]]:
        """Counted in windows, so that many long texts are not held at once."""
        asked, count = [], 0
        for example in questions:
            own = list(self._windows(example))
            asked.append((example, own))
            if (count := count + len(own)) >= _ROUND_WINDOWS:
                yield asked
                asked, count = [], 0
        if asked:
            yield asked

    def _windows(self, example: Example) -> Iterator[Window]:
        # Blanks in place of a token that the text already has keep the offsets as they are.
        context = without_token(example).context.rjust(len(example.context))
        return windows(example.question, context, self.config)

    def _spans(self, parts: Sequence[Window]) -> list[tuple[int, int, float]]:
        rows = _ROWS_ON_A_DEVICE * self.mesh.size
        order = sorted(range(len(parts)), key=lambda index: len(parts[index].words))
        pending = []
        for first in range(0, len(order), rows):
            batch = [parts[index] for index in order[first : first + rows]]
            inputs = make_inputs(batch, rows, self.words, self.config)
            inputs = jax.tree.map(lambda array: distribute(array, self.mesh, "batch"), inputs)
            pending.append(_best(self.network, self.mesh, self.weights, inputs, self.frozen))
        places = np.argsort(order)
        columns = zip(*jax.device_get(pending), strict=True)
        return list(zip(*(np.concatenate(c)[places].tolist() for c in columns), strict=True))


def _answer(example: Example, window: Window, first: int, last: int, log_score: float) -> Answer:
    answer = Answer(id=example.id, answer=None, generated="", score=math.exp(log_score))
    if not first:
        return answer
    start, end = window.offsets[first - 1][0], window.offsets[last - 1][1]
    text = example.context[start:end]
    return dataclasses.replace(answer, answer=text, generated=text, start=start, end=end)
