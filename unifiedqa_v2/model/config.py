"""The shape of a T5 model, and the choices of how to compute it."""

import dataclasses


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    """Choices that trade time for memory. Rounding aside, none changes a result."""

    dtype: str = "float32"
    remat: bool = False
    scan_layers: bool = False
    # "plain", "blocked" (one row at a time, for a CPU's cache) or "fused" (cuDNN on a GPU).
    attention: str = "plain"


@dataclasses.dataclass(frozen=True)
class Lengths:
    """The most tokens in an input and in a target, the end token included."""

    inputs: int = 512
    targets: int = 100
