"""T5 and its data, as a job for the training loop."""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.inference.engine import Engine
from unifiedqa_v2.model import devices
from unifiedqa_v2.model.attention_trial import with_proven_attention
from unifiedqa_v2.model.config import MIXED
from unifiedqa_v2.model.costs import training_cost
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import Overrides, training_layout
from unifiedqa_v2.model.sharding import distribute, make_mesh
from unifiedqa_v2.model.stacks import stack, unstack
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE
from unifiedqa_v2.model.weights import Weights, count_parameters, random_weights
from unifiedqa_v2.runtime import hosts
from unifiedqa_v2.storage import files
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.run_folder import LAYOUT_FILE, RunFolder
from unifiedqa_v2.training.adapters import first_adapters, keep_base
from unifiedqa_v2.training.config import TrainConfig
from unifiedqa_v2.training.data import TrainingData, load_data
from unifiedqa_v2.training.feed import feed
from unifiedqa_v2.training.initial_model import InitialModel, find_model, fitted_to_data
from unifiedqa_v2.training.job import Evaluation, Metrics, State, StepData
from unifiedqa_v2.training.step import Batch, TrainStep
from unifiedqa_v2.training.stream import Position, RowStream
from unifiedqa_v2.training.validation import Validation

# With no number of steps given: a few passes over large data, and more over small.
_FEWEST_PASSES, _MOST_PASSES, _ENOUGH_STEPS = 3, 20, 100
_CPU_ROWS, _ACCELERATOR_ROWS = 8, 32
_FEWEST_STEPS_IN_A_PASS = 8
# On a CPU, a loop over the layers compiles in half the time, and then takes slower steps.
_ROWS_OF_A_SHORT_RUN, _LAYERS_WORTH_SCANNING = 100, 6


class T5Job:
    def __init__(
        self,
        config: TrainConfig,
        initial: InitialModel | None = None,
        data: TrainingData | None = None,
    ) -> None:
        """Finds every mistake that can be found before the first step."""
        if not (data or config.task_modules):
            config.data.sources("train")  # A wrong name should not wait for a model to download.
        self.config = config
        initial = initial or fitted_to_data(find_model(config), config)
        self.architecture, self.vocabulary, self.template, self.initial, origin, before, _ = initial
        self.base = initial.base
        self.trained = trained = config.trained(self.architecture)
        self.data = data or load_data(config, self.vocabulary, self.template)
        self.validation = Validation(self.data.validation, config.eval_examples)
        self.held_out = self.validation.fingerprint
        self.tasks: Sequence[str] = [*self.data.caches]

        self.machine = machine = devices.Machine.of(jax.devices())
        length = config.lengths.inputs
        data_rows = sum(len(cache.tokens) for cache in self.data.caches.values()) / length
        suitable_rows = before["batch_size"] if before else _suitable_rows(data_rows, machine)
        self.rows = config.batch_size or suitable_rows
        self.steps_in_a_pass = data_rows / self.rows
        self.steps = config.steps or _suitable_steps(self.steps_in_a_pass)
        overrides = config.overrides
        if machine.platform == "cpu":
            is_short = self.rows * self.steps <= _ROWS_OF_A_SHORT_RUN
            is_deep = self.architecture.num_encoder_layers >= _LAYERS_WORTH_SCANNING
            usual = Overrides(scan_layers=(is_short and is_deep) or None)
            overrides = overrides.or_else(_as_it_began(config.schedule.run) if before else usual)
        overrides, trial = with_proven_attention(
            overrides, self.architecture, machine, length=length, gradients=True
        )
        self.attention_trial = trial
        batch = {"rows": self.rows, "length": length, "targets": self.data.targets_in_a_row(length)}
        self.layout = training_layout(self.architecture, machine, overrides, trained, **batch)
        self.cost = training_cost(self.architecture, machine, self.layout, trained, **batch)
        self.mesh = make_mesh(self.layout.mesh, jax.devices())
        self.train_step = TrainStep(
            self.architecture,
            self.layout.execution,
            config.hyperparameters,
            self.mesh,
            steps=self.steps,
            lora=config.lora,
        )
        # With LoRA, the base's weights once they are loaded, as the step takes them.
        self.frozen: Weights = {}

        self.abstract_state = self.train_step.abstract_stored
        adapters = f" and {trained.adapters / 1e6:,.1f}M in adapters" * bool(trained.adapters)
        self.summary = (
            f"{count_parameters(self.architecture) / 1e6:,.0f}M parameters{adapters}, batch size "
            f"{self.rows}, {devices.describe_devices()}, {self.layout.describe()}"
            + (f", {trial.describe()}" if trial else "")
        )
        self.peak_flops = machine.chip.peak_flops * machine.devices if machine.chip else None
        chosen = dataclasses.asdict(self.layout) | {
            "devices": devices.describe_devices(),
            "attention_trial": trial and trial.describe(),
        }
        self.files = {
            VOCABULARY_FILE: self.vocabulary.serialized,
            LAYOUT_FILE: json.dumps(chosen, indent=2).encode(),
        }
        self.manifest = {
            **origin,
            "model": dataclasses.asdict(self.architecture),
            "template": self.template.name,
            "vocabulary": self.vocabulary.fingerprint,
            "lengths": dataclasses.asdict(config.lengths),
            "batch_size": self.rows,
            "seed": config.seed,
            "optimizer": self.train_step.optimizer.describe(),
            "data": self.data.describe(),
        }

    def initial_state(self, *, random: bool = False) -> State:
        """`random` reads no weights, for a trial of the step."""
        seed, initial = self.config.seed, None if random else self.initial
        if lora := self.config.lora:
            if (base := None if random else self.base) and hosts.is_lead():
                keep_base(base)
            self._load_frozen(base)
            earlier = initial.adapter if initial else None
            weights = first_adapters(lora, self.architecture, self.mesh, seed, earlier)
        else:
            weights = self._load(initial, "float32")
        return self.train_step.initial_state(weights)

    def from_stored(self, state: State) -> State:
        if self.base:
            self._load_frozen(self.base)
        return self.train_step.from_stored(state)

    def to_stored(self, state: State) -> State:
        return self.train_step.to_stored(state)

    def batches(self, position: Sequence[int]) -> Iterator[StepData]:
        stream = RowStream(
            list(self.data.caches.values()),
            [self.data.rates[name] for name in self.data.caches],
            rows=self.rows,
            length=self.config.lengths.inputs,
            seed=self.config.seed,
            options=[self.data.options.get(name) for name in self.data.caches],
        )
        return feed(stream, self.architecture, self.layout, Position(*position), self.trained)

    def step(self, state: State, batch: Batch, stop: bool) -> tuple[State, Metrics]:
        batch = batch._replace(stop=np.full_like(batch.stop, stop))
        batch = jax.tree.map(lambda array: distribute(array, self.mesh, None, "batch"), batch)
        return self.train_step(state, batch, self.config.seed, self.frozen)

    def evaluate(self, state: State) -> Evaluation:
        # In place, as a device may have no room for a second copy.
        frozen = unstack(self.frozen, delete=True)
        weights = self.train_step.with_frozen(unstack(state.weights), frozen)
        execution, lengths = self.layout.execution, self.config.lengths
        engine = Engine(self.architecture, weights, execution, self.mesh, lengths)
        found = self.validation.evaluate(UnifiedQA(engine, self.vocabulary, self.template))
        del engine
        self._keep_frozen(frozen)
        return found

    def _load(self, model: StoredModel | None, dtype: str) -> Weights:
        if model:
            return model.load(self.mesh, dtype)
        return random_weights(self.architecture, self.mesh, self.config.seed, dtype)

    def _load_frozen(self, base: StoredModel | None) -> None:
        self._keep_frozen(self._load(base, self.layout.execution.operands))

    def _keep_frozen(self, weights: Weights) -> None:
        self.frozen = stack(weights, delete=True) if self.layout.execution.scan_layers else weights


def _as_it_began(run: RunFolder) -> Overrides:
    """On a CPU these follow from the processor and the number of steps, which may both change."""
    execution = {}
    if files.exists(path := run.path / LAYOUT_FILE):
        execution = reading(path, lambda: dict(json.loads(run.read(LAYOUT_FILE))["execution"]))
    dtype = MIXED if execution.get("mixed") else "float32"
    return Overrides(dtype=dtype, scan_layers=execution.get("scan_layers") or None)


def _suitable_rows(data_rows: float, machine: devices.Machine) -> int:
    most = _CPU_ROWS if machine.platform == "cpu" else max(_ACCELERATOR_ROWS, machine.devices)
    return min(most, 2 ** int(math.log2(max(1, data_rows / _FEWEST_STEPS_IN_A_PASS))))


def _suitable_steps(steps_in_a_pass: float) -> int:
    steps = max(_FEWEST_PASSES * steps_in_a_pass, _ENOUGH_STEPS)
    return math.ceil(min(steps, _MOST_PASSES * max(1, steps_in_a_pass)))
