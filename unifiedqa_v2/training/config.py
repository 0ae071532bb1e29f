"""What a training run is asked to do. `gin/runs/train.gin` fills it in and explains it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import jax
from pydantic import NonNegativeFloat, PositiveInt

from unifiedqa_v2.datasets.mixtures import Mixing
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.costs import Trained
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.lora import Lora
from unifiedqa_v2.model.weights import weight_specs
from unifiedqa_v2.training.hyperparameters import Hyperparameters
from unifiedqa_v2.training.job import Schedule, Seed


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    schedule: Schedule
    initial_checkpoint: str | None
    architecture: T5Config | None
    vocabulary_path: str | None
    template: str | None

    data: Selection
    validation_files: Sequence[str]
    task_modules: Sequence[str]
    mixing_temperature: float | None
    mixing_cap: PositiveInt | None
    task_rates: Mapping[str, NonNegativeFloat] | None
    shuffle_options: bool
    evidence_length: PositiveInt | None
    lengths: Lengths

    # None: chosen to suit the data and the machine.
    steps: PositiveInt | None
    batch_size: PositiveInt | None
    seed: Seed
    hyperparameters: Hyperparameters
    lora: Lora | None
    overrides: Overrides

    eval_examples: PositiveInt

    def __post_init__(self) -> None:
        if not self.data.names:
            raise UserError("name a file or a task to train on, or set MIXTURE_OR_TASK_NAME")
        if self.task_modules and (self.shuffle_options or self.evidence_length):
            raise UserError(
                "SHUFFLE_OPTIONS and EVIDENCE_LENGTH need questions, and the tasks of "
                "MIXTURE_OR_TASK_MODULE give only tokens"
            )

    def trained(self, architecture: T5Config) -> Trained:
        specs = self.lora.specs(architecture) if self.lora else weight_specs(architecture)
        weights = {name: jax.ShapeDtypeStruct(x.shape, "float32") for name, x in specs.items()}
        optimizer = self.hyperparameters.make_optimizer(self.steps, adapters=bool(self.lora))
        optimizer.describe()  # Refuses one that cannot be used.
        adapters = sum(math.prod(spec.shape) for spec in specs.values()) if self.lora else 0
        return Trained(adapters, optimizer.bytes_per_parameter(weights))

    @property
    def mixing(self) -> Mixing:
        return Mixing(self.mixing_temperature, self.mixing_cap, self.task_rates)
