"""A reader's settings. The files in `gin/relations/` fill them in and explain them."""

import dataclasses
from collections.abc import Sequence

from unifiedqa_v2.errors import UserError

MAX_WORDS = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReaderConfig:
    architecture: str
    abstention: str
    hidden_size: int
    word_size: int
    character_size: int
    character_filters: int
    highway_layers: int
    dropout_rate: float
    question_length: int
    context_lengths: Sequence[int]
    longest_answer: int | None
    start_beams: int

    def __post_init__(self) -> None:
        # A tuple, because compiled programs are keyed by the config.
        object.__setattr__(self, "context_lengths", tuple(sorted(self.context_lengths)))
        check_choice("ARCHITECTURE", self.architecture, ("bidaf", "fastqa"))
        check_choice("ABSTENTION", self.abstention, ("bias", "token"))
        check_positive(self)
        if self.architecture == "fastqa" and self.abstention == "bias":
            raise UserError('FastQA has no bias; its ABSTENTION is "token"')
        if not 0 <= self.dropout_rate < 1:
            raise UserError(f"DROPOUT_RATE must be from 0 to below 1, not {self.dropout_rate}")
        if not self.context_lengths or not all(4 <= n <= MAX_WORDS for n in self.context_lengths):
            raise UserError(f"CONTEXT_LENGTHS takes one or more lengths from 4 to {MAX_WORDS}")


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UserError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_positive(config: object) -> None:
    """Refuses a count or a size below 1."""
    for name, value in vars(config).items():
        if type(value) is int and value < 1 and not name.endswith(("rate", "seed", "decay")):
            raise UserError(f"{name} must be at least 1, not {value}")
