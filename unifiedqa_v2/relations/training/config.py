"""What a reader's run is asked to do. `gin/relations/train.gin` fills it in and explains it."""

import dataclasses
from collections.abc import Mapping, Sequence

from unifiedqa_v2 import configuration
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.relations.models.config import ReaderConfig, check_choice, check_positive
from unifiedqa_v2.training.job import Schedule

# Each has a file in `gin/relations/`.
READERS = ("bidaf_bias", "bidaf", "fastqa")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimisation:
    optimizer: str
    learning_rate: float
    plateau_steps: int | None
    averaging_decay: float

    def __post_init__(self) -> None:
        check_choice("OPTIMIZER", self.optimizer, ("adadelta", "adam"))
        check_positive(self)
        if self.learning_rate < 0 or not 0 <= self.averaging_decay < 1:
            raise UserError("LEARNING_RATE must be 0 or more, and AVERAGING_DECAY in [0, 1)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReaderTraining:
    schedule: Schedule
    model: ReaderConfig
    optimisation: Optimisation
    data: Selection
    glove_path: str | None
    vocabulary_size: int
    # None: as many as `epochs` take.
    steps: int | None
    epochs: int
    batch_size: int
    seed: int
    eval_examples: int

    def __post_init__(self) -> None:
        check_positive(self)
        if not self.data.names:
            raise UserError("name a task, a mixture or a file to train on")
        if not 0 <= self.seed < 2**31:
            raise UserError("the seed must be from 0 to 2**31 - 1")


def read_config(
    files: Sequence[str], bindings: Sequence[str], macros: Mapping[str, object]
) -> ReaderTraining:
    classes = [ReaderTraining, ReaderConfig, Optimisation, Schedule]
    configuration.parse("relations/train.gin", files, bindings, macros, classes, shared_with=())
    if not configuration.is_set("ARCHITECTURE"):
        raise UserError(f"give --model one of {', '.join(READERS)}, or a UnifiedQA model")
    return configuration.build(
        ReaderTraining,
        schedule=configuration.build(Schedule),
        model=configuration.build(ReaderConfig),
        optimisation=configuration.build(Optimisation),
        data=configuration.build(Selection),
    )
