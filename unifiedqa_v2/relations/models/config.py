"""A reader's settings. The files in `gin/relations/` fill them in and explain them."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from unifiedqa_v2.errors import UserError

# Each has a file in `gin/relations/`.
READERS = ("bidaf_bias", "bidaf", "fastqa")
MAX_WORDS = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReaderConfig:
    architecture: Literal["bidaf", "fastqa"]
    abstention: Literal["bias", "token"]
    hidden_size: PositiveInt
    word_size: PositiveInt
    character_size: PositiveInt
    character_filters: PositiveInt
    highway_layers: PositiveInt
    dropout_rate: Annotated[float, Field(ge=0, lt=1)]
    question_length: PositiveInt
    context_lengths: Sequence[Annotated[int, Field(ge=4, le=MAX_WORDS)]]
    longest_answer: PositiveInt | None
    start_beams: PositiveInt
    # A run that names none has the papers'.
    abstains_against: Literal["best_span", "all_spans"] = "best_span"

    def __post_init__(self) -> None:
        # A tuple, because compiled programs are keyed by the config.
        object.__setattr__(self, "context_lengths", tuple(sorted(self.context_lengths)))
        if self.architecture == "fastqa" and self.abstention == "bias":
            raise UserError('FastQA has no bias; its ABSTENTION is "token"')
        if not self.context_lengths:
            raise UserError("CONTEXT_LENGTHS takes one or more lengths")
