"""What the training loop needs from a model and its data, whatever the model is."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Protocol

import jax
import numpy as np
import pydantic

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.storage.run_folder import RunFolder

Seed = Annotated[int, pydantic.Field(ge=0, lt=2**31)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """Where a run lives, and how often it does what."""

    model_dir: str
    log_period: pydantic.PositiveInt
    save_period: pydantic.PositiveInt
    kept_steps: Sequence[int]
    # For both, 0 is never. None: to suit the run's length.
    eval_period: pydantic.NonNegativeInt | None
    stall_seconds: pydantic.NonNegativeFloat
    # How many evaluations in a row may bring no new best.
    early_stopping: pydantic.PositiveInt | None = None
    fall_back_to_best: bool = False
    # The first and the last, or empty.
    profile_steps: Sequence[int]
    # Every setting in force, for the run's config.gin.
    gin_text: str

    def __post_init__(self) -> None:
        steps = self.profile_steps
        if steps and not (len(steps) == 2 and 1 <= steps[0] <= steps[1]):
            raise UserError(
                "PROFILE_STEPS must be the first and the last step, from 1, as in (10, 12), "
                f"not {', '.join(map(str, steps))}"
            )

    @property
    def run(self) -> RunFolder:
        return RunFolder(user_path(self.model_dir))

    @property
    def evaluates(self) -> bool:
        return self.eval_period != 0


class State(NamedTuple):
    """Both are nested dictionaries of arrays, so that a checkpoint names no class."""

    weights: dict[str, jax.Array]
    optimizer: dict[str, Any]


class Metrics(NamedTuple):
    loss: jax.Array
    gradient_norm: jax.Array
    # Whether any process asked to stop.
    stop: jax.Array
    learning_rate: jax.Array | None = None
    # Of which `loss` is the mean, in the shape of `StepData.tasks`.
    terms: jax.Array | None = None


class StepData(NamedTuple):
    """One step's data."""

    batch: Any
    # Where `Job.batches` would start in order to give the next batch.
    following: Sequence[int]
    # Without padding.
    tokens: int
    # How many terms the loss is the mean of.
    loss_terms: int
    # More fields for `metrics.jsonl`.
    facts: Mapping[str, float]
    # In the products that its tokens need, without padding or remat. Needed with `Job.peak_flops`.
    operations: float = 0.0
    # For each term of the loss, its task's place in `Job.tasks`, or -1 for padding.
    tasks: np.ndarray | None = None


class Evaluation(NamedTuple):
    # By task. Another project's has each of its metrics, as `TASK/METRIC`.
    scores: dict[str, float]
    losses: dict[str, float]
    # Of each task's first metric.
    mean_score: float


class Job(Protocol):
    steps: int
    steps_in_a_pass: float
    tasks: Sequence[str]
    # A fingerprint of the questions that `evaluate` asks. Empty if there are none.
    held_out: str
    # One line for the user, on the model and the batch.
    summary: str
    # Operations a second that all the devices could do at best. None: not known.
    peak_flops: float | None
    # What must stay the same for a command to resume the run.
    manifest: dict[str, Any]
    # What the run folder needs, besides weights, to be used as a model.
    files: dict[str, bytes]
    # As a checkpoint holds it.
    abstract_state: State

    def initial_state(self) -> State: ...

    def from_stored(self, state: State) -> State:
        """A checkpoint's state, in the form that `step` takes. It may use the arrays up."""

    def to_stored(self, state: State) -> State: ...

    def batches(self, position: Sequence[int]) -> Iterator[StepData]:
        """Endless, and the same on every process. An empty position is the beginning."""

    def step(self, state: State, batch: Any, stop: bool) -> tuple[State, Metrics]:
        """Returns without waiting for the devices."""

    def evaluate(self, state: State) -> Evaluation: ...
