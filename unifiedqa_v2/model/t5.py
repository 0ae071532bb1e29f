"""T5 over packed batches, as `packing.py` lays them out."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike

from unifiedqa_v2.model.config import Execution, T5Config
from unifiedqa_v2.model.dropout import Dropout, LayerMasks, decoder_masks, encoder_masks
from unifiedqa_v2.model.layers import DecoderLayer, Embeddings, EncoderLayer, RMSNorm
from unifiedqa_v2.model.memory import PaddedMemory
from unifiedqa_v2.model.packing import Inputs, Targets
from unifiedqa_v2.model.positions import RelativeBias
from unifiedqa_v2.model.sharding import constrain
from unifiedqa_v2.model.weights import EMBEDDING, Weights, storage_dtype


def causal_context(bias: RelativeBias, targets: Targets) -> tuple[jax.Array, jax.Array]:
    """The bias and the mask by which each token of a pack sees those before it in its target."""
    positions = targets.decoder_positions.reshape(len(targets.rows), 1, -1, 1)
    slots = jnp.arange(positions.shape[2])
    behind = slots[:, None] - slots
    return bias(len(slots)), (behind >= 0) & (behind <= positions)


def _memory(targets: Targets, encoded: jax.Array, segments: jax.Array) -> PaddedMemory:
    """Each chunk's row of the encoder's output, of which a token sees its own example."""
    target_segments = jax.lax.collapse(targets.decoder_segment_ids, 0, 2)
    visible = target_segments[..., None] == targets.by_chunk(segments)[:, None]
    # Each layer narrows these again, so their gradient is summed over layers and chunks in float32.
    vectors = targets.by_chunk(encoded.astype(jnp.float32))
    return PaddedMemory(constrain(vectors, "batch"), visible[:, None])


class T5(nnx.Module):
    def __init__(self, config: T5Config, weights: Weights, execution: Execution) -> None:
        table = weights[EMBEDDING]
        weights = {
            name: weight.astype(storage_dtype(name, execution.dtype))
            for name, weight in weights.items()
        }
        self.config = config
        self.execution = execution
        self.embeddings = Embeddings(config, weights, table)
        self.encoder_bias, self.decoder_bias = (
            RelativeBias(config, weights[f"{stack}/relpos_bias/rel_embedding"], bidirectional=both)
            for stack, both in [("encoder", True), ("decoder", False)]
        )
        self.encoder_layers = nnx.List(
            EncoderLayer(config, weights, f"encoder/layers_{index}", execution.attention)
            for index in range(config.num_encoder_layers)
        )
        self.encoder_norm = RMSNorm(config, weights, "encoder/encoder_norm")
        self.decoder_layers = nnx.List(
            DecoderLayer(config, weights, f"decoder/layers_{index}")
            for index in range(config.num_decoder_layers)
        )

    def __call__(
        self, inputs: Inputs, targets: Targets, dropout: Dropout | None = None
    ) -> jax.Array:
        """Logits of [packs, chunks, chunk length, vocabulary]."""
        tokens, segments = (jax.lax.collapse(field, 0, 2) for field in inputs)
        length = tokens.shape[1]

        masks = encoder_masks(dropout, self.config, self.execution.dtype, length)
        x = self.embeddings(tokens) * masks.first
        x = self._run(self.encoder_layers, x, masks.layers, self.encoder_bias(length), segments)
        encoded = self.encoder_norm(x) * masks.last

        masks = decoder_masks(dropout, self.config, self.execution.dtype, length, targets)
        context = *causal_context(self.decoder_bias, targets), _memory(targets, encoded, segments)
        y = self.embeddings(jax.lax.collapse(targets.decoder_input_tokens, 0, 2)) * masks.first
        y = self._run(self.decoder_layers, y, masks.layers, *context)
        return self.embeddings.logits(y, masks.last).reshape(*targets[0].shape, -1)

    def _run(
        self, layers: nnx.List, x: jax.Array, masks: Sequence[LayerMasks], *context: Any
    ) -> jax.Array:
        def apply(
            x: jax.Array, layer_and_masks: tuple[EncoderLayer | DecoderLayer, LayerMasks]
        ) -> tuple[jax.Array, None]:
            layer, layer_masks = layer_and_masks
            return layer(x, layer_masks, *context), None

        if self.execution.remat:
            apply = jax.checkpoint(apply, prevent_cse=not self.execution.scan_layers)
        steps = list(zip(layers, masks, strict=True))
        if self.execution.scan_layers:
            stacked = jax.tree.map(lambda *leaves: _stack(leaves, x.dtype), *steps)
            return jax.lax.scan(apply, x, stacked)[0]
        for step in steps:
            x, _ = apply(x, step)
        return x


def _stack(leaves: Sequence[ArrayLike], dtype: jnp.dtype) -> jax.Array:
    return jnp.stack(leaves) if jnp.ndim(leaves[0]) else jnp.asarray(leaves, dtype)
