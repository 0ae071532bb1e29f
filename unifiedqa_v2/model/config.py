"""The shape of a T5 model, and the choices of how to compute it."""

import dataclasses

from unifiedqa_v2.errors import UserError

# The position bias alone takes the square of this for each head.
MAX_LENGTH = 16384
# As an ACTIVATION_DTYPE: float32, with the operands of products rounded to bfloat16.
MIXED = "mixed"


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Config:
    """The architecture, under t5x's names. The defaults are those of T5 1.0."""

    emb_dim: int
    num_heads: int
    head_dim: int
    mlp_dim: int
    num_encoder_layers: int
    num_decoder_layers: int
    vocab_size: int = 32128
    # T5 1.1 and Flan have ("gelu", "linear"): the activations' outputs are multiplied.
    mlp_activations: tuple[str, ...] = ("relu",)
    logits_via_embedding: bool = True
    relative_buckets: int = 32
    relative_max_distance: int = 128
    norm_epsilon: float = 1e-6

    def __post_init__(self) -> None:
        # JSON and gin may give a list, which would not hash.
        object.__setattr__(self, "mlp_activations", tuple(self.mlp_activations))
        if self.mlp_activations not in (("relu",), ("gelu", "linear")):
            raise UserError("MLP_ACTIVATIONS must be ('relu',) or ('gelu', 'linear')")
        if any(type(value) is int and value < 1 for value in vars(self).values()):
            raise UserError(f"every size must be at least 1 in {self}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    """Choices that trade time for memory. Rounding aside, none changes a result."""

    # Of the activations.
    dtype: str = "float32"
    # Whether products round float32 activations and weights to bfloat16.
    mixed: bool = False
    # "int8", for answering with kernels of that type.
    quantize: str | None = None
    remat: bool = False
    scan_layers: bool = False
    # "plain", "blocked" (one row at a time, for a CPU's cache) or "fused" (the platform's kernel).
    attention: str = "plain"

    @property
    def operands(self) -> str:
        return "bfloat16" if self.mixed else self.dtype

    @property
    def kernel_bytes(self) -> int:
        """Of each number of a kernel that is not trained."""
        return 1 if self.quantize else 4 if self.operands == "float32" else 2

    @property
    def precision(self) -> str:
        """As ACTIVATION_DTYPE names it, and any quantisation."""
        name = MIXED if self.mixed else self.dtype
        return f"{name} and {self.quantize}" if self.quantize else name


@dataclasses.dataclass(frozen=True)
class Lengths:
    """The most tokens in an input and in a target, the end token included."""

    inputs: int = 512
    targets: int = 100

    def __post_init__(self) -> None:
        if not 2 <= min(self.inputs, self.targets) <= max(self.inputs, self.targets) <= MAX_LENGTH:
            raise UserError(f"TASK_FEATURE_LENGTHS must be from 2 to {MAX_LENGTH:,} tokens")
