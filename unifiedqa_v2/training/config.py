"""What a training run is asked to do. `gin/runs/train.gin` fills it in and explains it."""

import dataclasses
from collections.abc import Mapping, Sequence

from unifiedqa_v2 import configuration
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.training.job import Schedule
from unifiedqa_v2.training.step import Hyperparameters


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    schedule: Schedule
    initial_checkpoint: str | None
    architecture: T5Config | None
    vocabulary_path: str | None

    data: Selection
    validation_files: Sequence[str]
    task_modules: Sequence[str]
    mixing_temperature: float | None
    lengths: Lengths

    # None: chosen to suit the data and the machine.
    steps: int | None
    batch_size: int | None
    seed: int
    hyperparameters: Hyperparameters
    overrides: Overrides

    eval_examples: int

    def __post_init__(self) -> None:
        if not self.data.names:
            raise UserError("name a file or a task to train on, or set MIXTURE_OR_TASK_NAME")
        for name in ("steps", "batch_size", "eval_examples"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UserError(f"{name} must be at least 1, not {value}")
        if not 0 <= self.seed < 2**31:
            raise UserError("the seed must be from 0 to 2**31 - 1")


def read_config(
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    macros: Mapping[str, object] | None = None,
) -> TrainConfig:
    """Reads `runs/train.gin`, then gin files, then `NAME=VALUE` bindings, then macros' values."""
    configuration.parse(
        "runs/train.gin", files, bindings, macros, [TrainConfig, Schedule, Hyperparameters]
    )
    config = configuration.build(
        TrainConfig,
        schedule=configuration.build(Schedule),
        architecture=configuration.architecture(),
        data=configuration.build(Selection),
        lengths=configuration.lengths() or Lengths(),
        hyperparameters=configuration.build(Hyperparameters),
        overrides=configuration.build(Overrides),
    )
    # The catalogue is read directly, which needs no TensorFlow.
    others = [module for module in config.task_modules if module != "unifiedqa_v2.tasks"]
    return dataclasses.replace(config, task_modules=others)
