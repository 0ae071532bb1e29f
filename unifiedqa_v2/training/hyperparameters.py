"""How a step changes the weights: the loss, the optimiser, and its learning rate at each step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import optax
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.training.adafactor import adafactor
from unifiedqa_v2.training.optimizer import Optimizer

_Share = Annotated[float, Field(ge=0, lt=1)]

# Adafactor's is relative to a weight's size, and AdamW's is not.
ADAFACTOR_RATE, _ADAMW_RATE, _ADAPTERS_RATE = 1e-3, 3e-4, 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """gin/runs/train.gin explains each."""

    dropout_rate: _Share
    z_loss: NonNegativeFloat
    label_smoothing: _Share = 0.0

    optimizer: Literal["adafactor", "adamw"] | Callable[..., Any] | None = None
    decay_rate: NonNegativeFloat
    weight_decay: NonNegativeFloat = 0.0
    max_gradient_norm: PositiveFloat | None = None
    weight_averaging: _Share = 0.0

    learning_rate: NonNegativeFloat | Callable[..., Any] | None
    warmup_steps: NonNegativeInt = 0
    learning_rate_decay: str = "constant"

    def __post_init__(self) -> None:
        if callable(self.optimizer) and self.weight_decay:
            name = self.optimizer.__name__
            raise UserError(f"WEIGHT_DECAY is for adafactor and adamw; bind {name}.weight_decay")
        if callable(self.optimizer) and self.learning_rate is None:
            raise UserError(f"set LEARNING_RATE for {self.optimizer.__name__}")

    def make_optimizer(self, steps: int | None = None, *, adapters: bool = False) -> Optimizer:
        """`steps` is where a linear or cosine decay ends."""
        chosen = self.optimizer or ("adamw" if adapters else "adafactor")
        named: dict[object, Callable[..., optax.GradientTransformation]] = {
            "adafactor": functools.partial(
                adafactor,
                decay_rate=self.decay_rate,
                weight_decay=self.weight_decay,
                # An adapter starts at zero, so steps in proportion to its size would not move it.
                by_size=not adapters,
            ),
            "adamw": functools.partial(optax.adamw, weight_decay=self.weight_decay),
        }
        if (rate := self.learning_rate) is None:
            rate = (
                _ADAPTERS_RATE if adapters else _ADAMW_RATE if chosen == "adamw" else ADAFACTOR_RATE
            )
        return Optimizer(
            chosen if callable(chosen) else named[chosen],
            learning_rates(rate, self.warmup_steps, self.learning_rate_decay, steps or 0),
            name=chosen.__name__ if callable(chosen) else chosen,
            per_array=not callable(chosen),
            averaging=self.weight_averaging,
        )


def learning_rates(rate: float | Callable, warmup: int, decay: str, steps: int) -> optax.Schedule:
    """By the number of steps before. The warm-up's first step already moves the weights."""
    if not warmup and decay == "constant":
        return rate if callable(rate) else optax.constant_schedule(rate)
    if callable(rate):
        raise UserError(
            "LEARNING_RATE is a whole schedule, so leave out WARMUP_STEPS and LEARNING_RATE_DECAY"
        )
    if decay == "rsqrt" and not warmup:
        raise UserError('LEARNING_RATE_DECAY="rsqrt" falls from WARMUP_STEPS on, so set that')
    falling = max(1, steps - warmup)
    decays: dict[str, optax.Schedule] = {
        "constant": optax.constant_schedule(rate),
        "linear": optax.linear_schedule(rate, 0.0, falling),
        "cosine": optax.cosine_decay_schedule(rate, falling),
        "rsqrt": lambda after: rate * jnp.sqrt(warmup / (warmup + 1 + after)),
    }
    if decay not in decays:
        raise UserError(f"LEARNING_RATE_DECAY is {decay!r}, not one of {', '.join(decays)}")
    rising = optax.linear_schedule(rate / max(1, warmup), rate, max(1, warmup - 1))
    return optax.join_schedules([rising, decays[decay]], [warmup])
