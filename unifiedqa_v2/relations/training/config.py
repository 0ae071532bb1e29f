"""What a reader's run is asked to do. `gin/relations/train.gin` fills it in and explains it."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.relations.models.config import ReaderConfig
from unifiedqa_v2.training.job import Schedule, Seed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimisation:
    optimizer: Literal["adadelta", "adam"]
    learning_rate: NonNegativeFloat
    plateau_steps: PositiveInt | None
    averaging_decay: Annotated[float, Field(ge=0, lt=1)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReaderTraining:
    schedule: Schedule
    model: ReaderConfig
    optimisation: Optimisation
    data: Selection
    glove_path: str | None
    vectors_from: str | None
    # None: that of the run, or else the faster on this machine.
    dtype: Literal["float32", "mixed"] | None
    vocabulary_size: PositiveInt
    # None: as many as `epochs` take.
    steps: PositiveInt | None
    epochs: PositiveInt
    batch_size: PositiveInt
    seed: Seed
    eval_examples: PositiveInt

    def __post_init__(self) -> None:
        if not self.data.names:
            raise UserError("name a task, a mixture or a file to train on")
        if self.glove_path and self.vectors_from:
            raise UserError("give either --glove or --vectors-from")
