"""The layers of T5. Each is built around its weights, named as in `weights.py`.

Dimensions: b batch, h heads, q queries, t keys, k head size, d model size, f hidden size.
"""

import functools
import operator

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike

from unifiedqa_v2.model import attention
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.dropout import LayerMasks
from unifiedqa_v2.model.linear import Linear, look_up
from unifiedqa_v2.model.lora import Adapted
from unifiedqa_v2.model.memory import Memory, PaddedMemory, PooledMemory
from unifiedqa_v2.model.sharding import constrain
from unifiedqa_v2.model.weights import EMBEDDING, OUTPUT, Weights, mlp_inputs

ACTIVATIONS = {"relu": jax.nn.relu, "gelu": jax.nn.gelu, "linear": jax.nn.identity}


class RMSNorm(nnx.Module):
    def __init__(self, config: T5Config, weights: Weights, name: str) -> None:
        self.scale = nnx.Param(weights[f"{name}/scale"])
        self.epsilon = config.norm_epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        wide = constrain(x, "batch").astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + self.epsilon)
        return constrain((normed * self.scale[...]).astype(x.dtype), "batch")


class Mlp(nnx.Module):
    def __init__(self, config: T5Config, weights: Weights, name: str) -> None:
        self.inputs = nnx.List(
            Linear(weights[f"{name}/{kernel}/kernel"]) for kernel in mlp_inputs(config)
        )
        self.output = Linear(weights[f"{name}/wo/kernel"])
        self.activations = config.mlp_activations

    def __call__(self, x_bqd: jax.Array, hidden_mask: ArrayLike) -> jax.Array:
        branches = (
            ACTIVATIONS[activation](constrain(linear(x_bqd), "batch", None, "mlp"))
            for activation, linear in zip(self.activations, self.inputs, strict=True)
        )
        return self.output(functools.reduce(operator.mul, branches) * hidden_mask)


def _to_heads(x_btd: jax.Array, linear: Linear, heads: int) -> jax.Array:
    projected = linear(x_btd).reshape(*x_btd.shape[:2], heads, -1)
    return constrain(projected.swapaxes(1, 2), "batch", "heads")


def _from_heads(x_bhqk: jax.Array, linear: Linear) -> jax.Array:
    joined = constrain(x_bhqk, "batch", "heads").swapaxes(1, 2)
    return linear(joined.reshape(*joined.shape[:2], -1))


def _per_head(x_bhqi: jax.Array, linear_hio: Linear) -> jax.Array:
    # Left to itself, einsum transposes the kernel, which a CPU does several times slower.
    batch, heads, queries, _ = x_bhqi.shape
    by_head = constrain(x_bhqi, "batch", "heads").swapaxes(0, 1).reshape(heads, batch * queries, -1)
    product = linear_hio.einsum("hni,hio->hno", by_head).reshape(heads, batch, queries, -1)
    return constrain(product.swapaxes(0, 1), "batch", "heads")


class EncoderAttention(nnx.Module):
    def __init__(self, config: T5Config, weights: Weights, name: str, kernel: str) -> None:
        self.query, self.key, self.value, self.out = (
            Linear(weights[f"{name}/{part}/kernel"]) for part in ("query", "key", "value", "out")
        )
        self.heads = config.num_heads
        self.kernel = kernel

    def __call__(
        self, x_btd: jax.Array, bias: jax.Array, segments_bt: jax.Array, key_mask: ArrayLike
    ) -> jax.Array:
        query, key, value = (
            _to_heads(x_btd, linear, self.heads) for linear in (self.query, self.key, self.value)
        )
        # Dropping a key for every query equals dropping its value, which any kernel can do.
        key, value = (x.astype(self.out.operands) for x in (key, value * key_mask))
        mixed = attention.attend_within_segments(query, key, value, bias, segments_bt, self.kernel)
        return _from_heads(mixed, self.out)


class DecoderAttention(nnx.Module):
    """Attention from a few queries to a memory that it need not project.

    With fewer queries than the head size, it is cheaper to multiply each query by the transposed
    key weights, and to apply the value weights after the weighted sum. Decoding then needs no
    cache of keys and values.
    """

    def __init__(self, config: T5Config, weights: Weights, name: str) -> None:
        def by_head(part: str, *order: int) -> Linear:
            def rearranged(x: jax.Array) -> jax.Array:
                return x.reshape(len(x), config.num_heads, -1).transpose(order)

            if isinstance(kernel := weights[f"{name}/{part}/kernel"], Adapted):
                return Linear(kernel.by_head(config.num_heads, order))
            return Linear(jax.tree.map(rearranged, kernel))

        self.query = Linear(weights[f"{name}/query/kernel"])
        self.key_hkd, self.value_hdk = by_head("key", 1, 2, 0), by_head("value", 1, 0, 2)
        self.out = Linear(weights[f"{name}/out/kernel"])
        self.heads, self.head_dim = config.num_heads, config.head_dim

    def __call__(self, x_bqd: jax.Array, memory: Memory, key_mask: ArrayLike = 1.0) -> jax.Array:
        key_hkd, value_hdk, operands = self.key_hkd, self.value_hdk, self.out.operands
        query = _to_heads(x_bqd, self.query, self.heads)
        if isinstance(memory, PooledMemory):
            mixed = _per_head(memory.read(_per_head(query, key_hkd)), value_hdk)
        elif x_bqd.shape[1] < self.head_dim:
            mixed = _per_head(memory.read(_per_head(query, key_hkd), operands, key_mask), value_hdk)
        else:
            vectors, visible, bias = memory
            vectors = vectors.astype(query.dtype)
            key = constrain(key_hkd.einsum("btd,hkd->bhtk", vectors), "batch", "heads")
            value = constrain(value_hdk.einsum("btd,hdk->bhtk", vectors), "batch", "heads")
            key, value = (x.astype(operands) for x in (key, value * key_mask))
            mixed = attention.attend(query, key, value, bias, visible)
        return _from_heads(mixed, self.out)


class EncoderLayer(nnx.Module):
    def __init__(self, config: T5Config, weights: Weights, name: str, kernel: str) -> None:
        self.attention_norm = RMSNorm(config, weights, f"{name}/pre_attention_layer_norm")
        self.attention = EncoderAttention(config, weights, f"{name}/attention", kernel)
        self.mlp_norm = RMSNorm(config, weights, f"{name}/pre_mlp_layer_norm")
        self.mlp = Mlp(config, weights, f"{name}/mlp")

    def __call__(
        self, x_btd: jax.Array, masks: LayerMasks, bias: jax.Array, segments_bt: jax.Array
    ) -> jax.Array:
        attended = self.attention(self.attention_norm(x_btd), bias, segments_bt, masks.keys)
        x_btd += attended * masks.attention
        return constrain(x_btd + self.mlp(self.mlp_norm(x_btd), masks.hidden) * masks.mlp, "batch")


class DecoderLayer(nnx.Module):
    def __init__(self, config: T5Config, weights: Weights, name: str) -> None:
        self.attention_norm = RMSNorm(config, weights, f"{name}/pre_self_attention_layer_norm")
        self.attention = DecoderAttention(config, weights, f"{name}/self_attention")
        self.cross_norm = RMSNorm(config, weights, f"{name}/pre_cross_attention_layer_norm")
        self.cross = DecoderAttention(config, weights, f"{name}/encoder_decoder_attention")
        self.mlp_norm = RMSNorm(config, weights, f"{name}/pre_mlp_layer_norm")
        self.mlp = Mlp(config, weights, f"{name}/mlp")

    def __call__(
        self,
        y_bqd: jax.Array,
        masks: LayerMasks,
        bias: jax.Array,
        visible: jax.Array,
        memory: Memory,
    ) -> jax.Array:
        """Reads whole targets. Here b counts chunks; self-attention joins those of a pack."""
        packs = self.attention_norm(y_bqd).reshape(len(visible), -1, y_bqd.shape[-1])
        attended = self.attention(packs, PaddedMemory(packs, visible, bias), masks.keys)
        return self._finish(y_bqd + attended.reshape(y_bqd.shape) * masks.attention, masks, memory)

    def step(
        self,
        y_bqd: jax.Array,
        cache_btd: jax.Array,
        positions_b: jax.Array,
        bias: jax.Array,
        visible: jax.Array,
        memory: Memory,
    ) -> tuple[jax.Array, jax.Array]:
        """Reads a few tokens. The cache holds self-attention's inputs at the positions before."""
        normed = self.attention_norm(y_bqd)
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0)
        cache_btd = constrain(jax.vmap(write)(cache_btd, normed, positions_b), "batch")
        y_bqd += self.attention(normed, PaddedMemory(cache_btd, visible, bias))
        return self._finish(y_bqd, LayerMasks(), memory), cache_btd

    def _finish(self, y_bqd: jax.Array, masks: LayerMasks, memory: Memory) -> jax.Array:
        attended = self.cross(self.cross_norm(y_bqd), memory, masks.memory_keys)
        y_bqd += attended * masks.cross_attention
        return constrain(y_bqd + self.mlp(self.mlp_norm(y_bqd), masks.hidden) * masks.mlp, "batch")


class Embeddings(nnx.Module):
    """Tokens in, and logits out."""

    def __init__(self, config: T5Config, weights: Weights, table: jax.Array, dtype: str) -> None:
        """`table` is the embedding before it was rounded, in which its gradients are summed."""
        self.table, self.dtype = nnx.Param(table), dtype
        self.norm = RMSNorm(config, weights, "decoder/decoder_norm")
        tied = config.logits_via_embedding
        self.output = Linear(weights[EMBEDDING].T if tied else weights[OUTPUT])
        self.output_scale = config.emb_dim**-0.5 if tied else 1.0

    def __call__(self, tokens_bt: jax.Array) -> jax.Array:
        return constrain(look_up(self.table[...], tokens_bt, self.dtype), "batch")

    def logits(self, y_bqd: jax.Array, mask: ArrayLike = 1.0) -> jax.Array:
        normed = self.norm(y_bqd) * mask * self.output_scale
        return constrain(self.output(normed, jnp.float32), "batch", None, "vocab")
