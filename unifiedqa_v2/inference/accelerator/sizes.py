"""The shapes of the programs. Each is for one batch shard, so work grows with the machine."""

import dataclasses

import jax.numpy as jnp

from unifiedqa_v2.inference.backend import power_of_two
from unifiedqa_v2.model.config import Execution, Lengths, T5Config

# A wide model, or long sequences, get fewer tokens and slots than the limits, to stay in these.
_POOL_BYTES = 2**30
_ENCODER_BYTES = 2**31
_SLOTS_BYTES = 2**31
_QUEUE_TOKENS = 2**22
# Rows are never cut shorter to suit a round, since each length is another program to compile.
_USUAL_ROW = 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Powers of two."""

    # A round ends with its longest answer, which runs nearly alone, so rounds are large.
    pool_tokens: int = 2**19
    encoder_tokens: int = 2**14
    slots: int = 256
    # For a few questions, and for the last answers of a round.
    few_slots: int = 32
    # The sequences that one call of the decoder's loop can work through.
    queue: int = 4096


# By platform. An entry for "cpu" runs this backend on virtual devices.
LIMITS = {"gpu": Limits(), "tpu": Limits()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sizes:
    row_length: int
    pool_rows: int
    encoder_rows: int
    slots: int
    few_slots: int
    queue: int
    max_length: int


@dataclasses.dataclass(frozen=True)
class Sizer:
    config: T5Config
    execution: Execution
    model_parallelism: int
    lengths: Lengths
    limits: Limits

    def sizes(self, longest: int) -> Sizes:
        """For a round whose longest input has this many tokens."""
        # Whoever quantises is short of memory.
        limits, share = self.limits, 2 if self.execution.quantize else 1
        length = power_of_two(max(longest, min(self.lengths.inputs, _USUAL_ROW)))
        pool_rows = _fit(
            _POOL_BYTES // share // self.row_bytes(length), limits.pool_tokens // length
        )
        encoder_rows = _fit(
            _ENCODER_BYTES // share // self.encoder_row_bytes(length),
            limits.encoder_tokens // length,
        )
        slots = _fit(_SLOTS_BYTES // share // self.slot_bytes(length), limits.slots)
        return Sizes(
            row_length=length,
            pool_rows=pool_rows,
            encoder_rows=min(encoder_rows, pool_rows),
            slots=slots,
            few_slots=min(slots, limits.few_slots),
            queue=_fit(_QUEUE_TOKENS // self.lengths.targets, limits.queue),
            max_length=self.lengths.targets,
        )

    def row_bytes(self, length: int) -> int:
        return length * self.config.emb_dim * self._width

    def encoder_row_bytes(self, length: int) -> int:
        """A layer's activations for one row, at their peak."""
        config = self.config
        scores = 2 * length if self.execution.attention == "plain" else 0
        attention = config.num_heads * (4 * config.head_dim + scores)
        mlp = (1 + len(config.mlp_activations)) * config.mlp_dim
        split = length * max(attention, mlp) * self._width // self.model_parallelism
        return split + 3 * self.row_bytes(length)

    def slot_bytes(self, length: int) -> int:
        """A slot's caches, its copy of a row of the pool, and a step's activations."""
        config = self.config
        caches = config.num_decoder_layers * self.row_bytes(self.lengths.targets)
        step = (
            2 * config.num_heads * (config.emb_dim + length) * self._width + 4 * config.vocab_size
        )
        return caches + self.row_bytes(length) + step // self.model_parallelism

    @property
    def _width(self) -> int:
        return jnp.dtype(self.execution.dtype).itemsize


def _fit(room: int, most: int) -> int:
    """The largest power of two within both, and at least 1."""
    return 1 << (max(1, min(room, most)).bit_length() - 1)
