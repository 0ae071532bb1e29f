"""A reader and its data, as a job for the training loop."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from unifiedqa_v2.evaluation.scorers import LevyScorer
from unifiedqa_v2.model import devices, processor
from unifiedqa_v2.model.config import MIXED
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.sharding import distribute, sharding
from unifiedqa_v2.relations.models.features import make_inputs, training_window
from unifiedqa_v2.relations.models.pieces import PiecedWords
from unifiedqa_v2.relations.models.reader import Reader, data_mesh, make_network
from unifiedqa_v2.relations.models.stored_words import stored_words
from unifiedqa_v2.relations.models.words import Words, files_fingerprint
from unifiedqa_v2.relations.training.config import ReaderTraining
from unifiedqa_v2.relations.training.rows import SpanRow, SpanRows
from unifiedqa_v2.relations.training.step import Batch, initial_state, train_step
from unifiedqa_v2.training.job import Evaluation, Metrics, State, StepData
from unifiedqa_v2.training.validation import Validation


class ReaderJob:
    # A reader's products are not counted.
    peak_flops: float | None = None
    # Nor is its loss told apart by task.
    tasks: Sequence[str] = ()

    def __init__(self, config: ReaderTraining) -> None:
        run = config.schedule.run
        begun = run.manifest() if run.exists() and run.trained_steps() else None
        self.config = config = _as_begun(config, begun) if begun else config
        dtype = config.dtype or _fastest_dtype()
        self.rows = SpanRows(config.data.sources("train"))
        held_out = config.data.prepared_sources("validation") if config.schedule.evaluates else []
        self.validation = Validation(((x, LevyScorer()) for x in held_out), config.eval_examples)
        self.held_out = self.validation.fingerprint
        self.steps_in_a_pass = len(self.rows) / config.batch_size
        self.steps = config.steps or math.ceil(config.epochs * len(self.rows) / config.batch_size)
        settings: dict[str, object] = {
            "kind": config.model.architecture,
            "model": dataclasses.asdict(config.model),
            "optimisation": dataclasses.asdict(config.optimisation),
            "glove": config.glove_path,
            "vectors_from": config.vectors_from,
            "most_words": config.vocabulary_size,
            "batch_size": config.batch_size,
            "seed": config.seed,
            "data": {name: {"tokens": digest} for name, digest in self.rows.fingerprints.items()},
        }
        self.words = self._words(settings)
        self.files = self.words.files()
        self.manifest = settings | {"vocabulary": files_fingerprint(self.files), "dtype": dtype}

        self.mesh = data_mesh()
        self.frozen = distribute(self.words.vectors, self.mesh)
        self.network = make_network(config.model, self.words, dtype == MIXED)
        self.abstract_state = jax.tree.map(
            lambda array: array.update(sharding=sharding(self.mesh)),
            initial_state.eval_shape(self.network, config.optimisation, config.seed),
        )
        parameters = sum(array.size for array in self.abstract_state.weights.values())
        self.summary = (
            f"{config.model.architecture} with {parameters:,} parameters, "
            f"{config.batch_size} of {len(self.rows):,} rows a step, "
            f"{devices.describe_devices()}, {dtype}"
        )

    def initial_state(self) -> State:
        state = initial_state(self.network, self.config.optimisation, self.config.seed)
        return jax.tree.map(lambda array: distribute(array, self.mesh), jax.device_get(state))

    def from_stored(self, state: State) -> State:
        return state

    def to_stored(self, state: State) -> State:
        return state

    def batches(self, position: Sequence[int]) -> Iterator[StepData]:
        [first] = position or [0]
        batches = self.rows.batches(self.config.batch_size, self.config.seed, first)
        for taken, rows in enumerate(batches, first + 1):
            batch = self._batch(rows)
            words = int(batch.inputs.question.mask.sum() + batch.inputs.context.mask.sum())
            yield StepData(batch, [taken], words, len(rows), {"examples": len(rows)})

    def step(self, state: State, batch: Batch, stop: bool) -> tuple[State, Metrics]:
        batch = batch._replace(stop=np.full_like(batch.stop, stop))
        batch = jax.tree.map(lambda array: distribute(array, self.mesh, "batch"), batch)
        config = self.config
        return train_step(self.network, config.optimisation, state, batch, self.frozen, config.seed)

    def evaluate(self, state: State) -> Evaluation:
        """Levy's F1."""
        return self.validation.evaluate(Reader(self.config.model, self.words, state.weights))

    def _words(self, settings: dict[str, object]) -> Words:
        config = self.config
        if before := config.schedule.run.manifest_to_resume(settings):
            return stored_words(config.schedule.run, before)
        if config.vectors_from:
            return PiecedWords.from_t5(open_model(config.vectors_from), config.model.word_size)
        if config.glove_path:
            return Words.from_glove(
                config.glove_path, config.vocabulary_size, config.model.word_size
            )
        return Words.from_texts(self.rows.texts(), config.vocabulary_size, config.model.word_size)

    def _batch(self, rows: Sequence[SpanRow]) -> Batch:
        model = self.config.model
        windows, golds = zip(
            *(training_window(r.question, r.context, (r.start, r.end), model) for r in rows),
            strict=True,
        )
        padded = len(rows) + -len(rows) % self.mesh.size
        starts, ends = np.pad(np.array(golds, np.int32), [(0, padded - len(rows)), (0, 0)]).T
        inputs = make_inputs(windows, padded, self.words, model)
        return Batch(inputs, starts, ends, np.arange(padded) < len(rows), np.zeros(padded, bool))


def _as_begun(config: ReaderTraining, manifest: Mapping[str, Any]) -> ReaderTraining:
    """A run keeps its type of products, its rule for abstaining and its padding."""
    model, before = config.model, manifest["model"]
    if manifest["kind"] == model.architecture:
        model = dataclasses.replace(model, abstains_against=before["abstains_against"])
        if before["context_lengths"][-1] == model.context_lengths[-1]:
            model = dataclasses.replace(model, context_lengths=before["context_lengths"])
    return dataclasses.replace(config, model=model, dtype=config.dtype or manifest.get("dtype"))


def _fastest_dtype() -> str:
    return processor.default_dtype() if jax.default_backend() == "cpu" else "float32"
