"""T5 over packed batches, as `packing.py` lays them out."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from unifiedqa_v2.model.config import Execution, T5Config
from unifiedqa_v2.model.dropout import Dropout, LayerMasks, decoder_masks, encoder_masks
from unifiedqa_v2.model.layers import DecoderLayer, Embeddings, EncoderLayer, RMSNorm
from unifiedqa_v2.model.memory import PaddedMemory
from unifiedqa_v2.model.packing import Inputs, Targets
from unifiedqa_v2.model.positions import RelativeBias
from unifiedqa_v2.model.quantisation import Quantised
from unifiedqa_v2.model.sharding import constrain
from unifiedqa_v2.model.stacks import is_stacked
from unifiedqa_v2.model.weights import EMBEDDING, Weights, storage_dtype

Layer = EncoderLayer | DecoderLayer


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


class LayerStack(nnx.Module):
    """Layers whose weights are stacked. They run in a loop, whose body is compiled once."""

    def __init__(self, build: Callable[[Weights], Layer], weights: Weights) -> None:
        self.build = build
        self.weights = nnx.data(weights)


class T5(nnx.Module):
    """The weights are named layer by layer or, to be scanned, as `stacks.py` names them."""

    def __init__(self, config: T5Config, weights: Weights, execution: Execution) -> None:
        table = weights[EMBEDDING]
        weights = {
            name: weight
            if isinstance(weight, Quantised)
            else weight.astype(storage_dtype(name, execution.operands))
            for name, weight in weights.items()
        }
        self.config = config
        self.execution = execution
        self.embeddings = Embeddings(config, weights, table, execution.dtype)
        self.encoder_bias, self.decoder_bias = (
            RelativeBias(config, weights[f"{stack}/relpos_bias/rel_embedding"], bidirectional=both)
            for stack, both in [("encoder", True), ("decoder", False)]
        )
        encoder_layer = functools.partial(EncoderLayer, config, kernel=execution.attention)
        decoder_layer = functools.partial(DecoderLayer, config)
        self.encoder_layers = _layers(encoder_layer, weights, "encoder", config.num_encoder_layers)
        self.encoder_norm = RMSNorm(config, weights, "encoder/encoder_norm")
        self.decoder_layers = _layers(decoder_layer, weights, "decoder", config.num_decoder_layers)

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
        self, layers: Any, x: jax.Array, masks: dict[str, jax.Array], *context: Any
    ) -> jax.Array:
        scanned = isinstance(layers, LayerStack)

        def apply(x: jax.Array, layer_and_masks: Any) -> tuple[jax.Array, None]:
            layer, masks = layer_and_masks
            layer = layers.build(layer) if scanned else layer
            return layer(x, LayerMasks(**masks), *context), None

        if self.execution.remat:
            apply = jax.checkpoint(apply, prevent_cse=not scanned)
        if scanned:
            return jax.lax.scan(apply, x, (layers.weights, masks))[0]
        for index, layer in enumerate(layers):
            x, _ = apply(x, (layer, {name: mask[index] for name, mask in masks.items()}))
        return x


def _layers(build: Callable[..., Layer], weights: Weights, stack: str, count: int) -> Any:
    if stacked := {n: w for n, w in weights.items() if is_stacked(n) and n.startswith(stack)}:
        return LayerStack(functools.partial(build, name=f"{stack}/layers"), stacked)
    return nnx.List(build(weights, f"{stack}/layers_{index}") for index in range(count))
