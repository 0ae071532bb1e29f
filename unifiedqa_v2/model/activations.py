"""The bytes that a model's activations take on one device, fitted to programs for an H100."""

from typing import NamedTuple

import jax.numpy as jnp

from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.sharding import Layout


class Tokens(NamedTuple):
    """What one shard of the batch reads at a time."""

    rows: int
    length: int
    chunks: int
    chunk_length: int

    @property
    def inputs(self) -> int:
        return self.rows * self.length

    @property
    def targets(self) -> int:
        return self.chunks * self.chunk_length

    @property
    def copies(self) -> int:
        return self.chunks * self.length


class _Activations(NamedTuple):
    """A figure for each kind of a layer's activations."""

    # Of attention, unless a kernel keeps them out of memory.
    scores: float
    # Heads and hidden units, which the model axis splits.
    split: float
    # The residual stream.
    whole: float
    # Of the encoder's output, one for each chunk of targets.
    copies: float

    def weigh(self, each: _Activations) -> float:
        return sum(count * size for count, size in zip(self, each, strict=True))


# Bytes for each number, in bfloat16: read and written in a step, and kept for the gradient.
_TRAFFIC = _Activations(scores=36, split=21, whole=130, copies=36)
_KEPT = _Activations(scores=4.8, split=2.9, whole=14, copies=1.8)
# Remat runs the forward pass twice, and has about this many layers' activations at once.
_REMAT_TRAFFIC, _REMAT_LAYERS = 1.55, 3
# Without remat, a scan copies activations in and out of stacks, and keeps more of them.
_SCAN_TRAFFIC, _SCAN_KEPT = 1.65, 1.25


def activation_bytes(config: T5Config, layout: Layout, tokens: Tokens) -> tuple[float, float]:
    """Read and written by a forward and a backward pass, and kept between the two."""
    execution, counts = layout.execution, _count(config, layout, tokens)
    width = jnp.dtype(execution.dtype).itemsize
    traffic, kept = (counts.weigh(each) * width / 2 for each in (_TRAFFIC, _KEPT))
    if execution.remat:
        running = _REMAT_LAYERS * kept / config.num_encoder_layers
        return _REMAT_TRAFFIC * traffic, 2 * width * counts.whole + running
    if execution.scan_layers:
        return _SCAN_TRAFFIC * traffic, _SCAN_KEPT * kept
    return traffic, kept


def _count(config: T5Config, layout: Layout, tokens: Tokens) -> _Activations:
    """How many numbers all the layers make on one device."""
    encoded = config.num_encoder_layers * tokens.inputs
    decoded, copied = (config.num_decoder_layers * n for n in (tokens.targets, tokens.copies))
    heads, joined = config.num_heads, config.num_heads * config.head_dim
    hidden = (2 * len(config.mlp_activations) - 1) * config.mlp_dim
    # The decoder projects its queries if they are few, and otherwise its copies of the rows.
    few = tokens.chunk_length < config.head_dim
    projected = decoded * heads * config.emb_dim if few else copied * joined
    split = encoded * (hidden + 2 * joined) + decoded * (hidden + 4 * joined) + projected
    scored = decoded + encoded * (layout.execution.attention == "plain")
    return _Activations(
        scores=scored * heads * tokens.length / layout.mesh.model,
        split=split / layout.mesh.model,
        whole=(encoded + decoded) * config.emb_dim,
        copies=copied * config.emb_dim,
    )
