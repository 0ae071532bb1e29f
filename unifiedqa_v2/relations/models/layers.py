"""What BiDAF and FastQA share.

Suffixes give shapes: B batch, T context words, Q question words, L either, K starts, D features.
With `mixed`, the large products take bfloat16 operands, and all else stays float32.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.recurrent import flip_sequences

from unifiedqa_v2.model.precision import narrow_einsum
from unifiedqa_v2.relations.models.config import ReaderConfig
from unifiedqa_v2.relations.models.features import Text

# Finite, so that a row of nothing but padding gives no NaN.
IMPOSSIBLE = -1e30
_FILTER_WIDTH = 5

_Carry = tuple[jax.Array, jax.Array]


def masked(logits: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, logits, IMPOSSIBLE)


def score(x: jax.Array, name: str) -> jax.Array:
    """One logit for each vector. A bias would cancel in the softmax that follows."""
    return nn.Dense(1, use_bias=False, name=name)(x)[..., 0]


def dense(features: int, mixed: bool, **options: Any) -> nn.Dense:
    return nn.Dense(features, dot_general=_narrow_product if mixed else None, **options)


def _narrow_product(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    flat = narrow_einsum("ni,io->no", x.reshape(-1, x.shape[-1]), kernel.astype(jnp.bfloat16))
    return flat.reshape(*x.shape[:-1], -1)


class Dropout(nn.Dropout):
    """With `mixed`, one random number serves four values, and the rate is a multiple of 1/256."""

    mixed: bool = False

    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        if self.deterministic or not self.mixed:
            return super().__call__(x)
        dropped = int(256 * self.rate)
        numbers = jax.random.bits(self.make_rng("dropout"), (-(-x.size // 4),), jnp.uint32)
        kept = numbers.view(jnp.uint8)[: x.size].reshape(x.shape) >= dropped
        return jnp.where(kept, x * (256 / (256 - dropped)), 0)


class Embedding(nn.Module):
    """A word's vector, joined to a convolution over its spelling."""

    config: ReaderConfig
    learnt_rows: int
    mixed: bool = False

    @nn.compact
    def __call__(self, text: Text, frozen: jax.Array) -> jax.Array:
        config, rows = self.config, self.learnt_rows
        vectors_BLD = nn.Embed(rows, config.word_size)(jnp.minimum(text.words, rows - 1))
        if len(frozen):
            is_learnt = text.words[..., None] < rows
            vectors_BLD = jnp.where(is_learnt, vectors_BLD, frozen[text.words - rows])
        if text.words.ndim > text.mask.ndim:
            vectors_BLD = vectors_BLD.mean(-2)  # Over the word's pieces.
        letters = nn.Embed(256, config.character_size)(text.spellings.astype(jnp.int32))
        # The convolution as one matrix product, whose gradient is much faster on a CPU.
        places = letters.shape[-2] - _FILTER_WIDTH + 1
        shifted = [letters[..., i : i + places, :] for i in range(_FILTER_WIDTH)]
        filtered = dense(config.character_filters, self.mixed)(jnp.concatenate(shifted, -1))
        return jnp.concatenate([vectors_BLD, nn.relu(filtered.max(-2))], -1)


class Highway(nn.Module):
    layers: int
    mixed: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(self.layers):
            gate, changed = jnp.split(dense(2 * x.shape[-1], self.mixed)(x), 2, -1)
            x += nn.sigmoid(gate) * (nn.relu(changed) - x)
        return x


class BiLSTM(nn.Module):
    """Both directions in one scan, with the inputs projected before it.

    Flax's own takes two scans, and multiplies the wide inputs a step at a time.
    """

    size: int
    mixed: bool = False

    @nn.compact
    def __call__(self, x_BLD: jax.Array, mask_BL: jax.Array) -> jax.Array:
        def flip(x: jax.Array) -> jax.Array:
            return flip_sequences(x, mask_BL.sum(-1), num_batch_dims=1, time_major=False)

        initial = nn.initializers.lecun_normal(batch_axis=0)
        recurrent = self.param("recurrent", initial, (2, self.size, 4 * self.size))

        def step(carry: _Carry, projected: jax.Array) -> tuple[_Carry, jax.Array]:
            cell, hidden = carry
            write, keep, new, show = jnp.split(projected + hidden @ recurrent, 4, -1)
            cell = nn.sigmoid(keep + 1) * cell + nn.sigmoid(write) * jnp.tanh(new)
            hidden = nn.sigmoid(show) * jnp.tanh(cell)
            return (cell, hidden), hidden

        forward, backward = jnp.split(dense(8 * self.size, self.mixed)(x_BLD), 2, -1)
        projected_L2BD = jnp.stack([forward, flip(backward)]).transpose(2, 0, 1, 3)
        zeros = jnp.zeros((2, len(x_BLD), self.size))
        _, hidden_L2BD = jax.lax.scan(step, (zeros, zeros), projected_L2BD)
        forward, backward = hidden_L2BD.transpose(1, 2, 0, 3)
        return jnp.concatenate([forward, flip(backward)], -1)
