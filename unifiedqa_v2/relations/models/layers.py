"""What BiDAF and FastQA share.

Suffixes give shapes: B batch, T context words, Q question words, L either, K starts, D features.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.recurrent import flip_sequences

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


class Embedding(nn.Module):
    """A word's vector, joined to a convolution over its spelling."""

    config: ReaderConfig
    learnt_rows: int

    @nn.compact
    def __call__(self, text: Text, frozen: jax.Array) -> jax.Array:
        config, rows = self.config, self.learnt_rows
        vectors_BLD = nn.Embed(rows, config.word_size)(jnp.minimum(text.words, rows - 1))
        if len(frozen):
            is_learnt = text.words[..., None] < rows
            vectors_BLD = jnp.where(is_learnt, vectors_BLD, frozen[text.words - rows])
        letters = nn.Embed(256, config.character_size)(text.spellings.astype(jnp.int32))
        # The convolution as one matrix product, whose gradient is much faster on a CPU.
        places = letters.shape[-2] - _FILTER_WIDTH + 1
        shifted = [letters[..., i : i + places, :] for i in range(_FILTER_WIDTH)]
        filtered = nn.Dense(config.character_filters)(jnp.concatenate(shifted, -1))
        return jnp.concatenate([vectors_BLD, nn.relu(filtered.max(-2))], -1)


class Highway(nn.Module):
    layers: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(self.layers):
            gate, changed = jnp.split(nn.Dense(2 * x.shape[-1])(x), 2, -1)
            x += nn.sigmoid(gate) * (nn.relu(changed) - x)
        return x


class BiLSTM(nn.Module):
    """Both directions in one scan, with the inputs projected before it.

    Flax's own takes two scans, and multiplies the wide inputs a step at a time.
    """

    size: int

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

        forward, backward = jnp.split(nn.Dense(8 * self.size)(x_BLD), 2, -1)
        projected_L2BD = jnp.stack([forward, flip(backward)]).transpose(2, 0, 1, 3)
        zeros = jnp.zeros((2, len(x_BLD), self.size))
        _, hidden_L2BD = jax.lax.scan(step, (zeros, zeros), projected_L2BD)
        forward, backward = hidden_L2BD.transpose(1, 2, 0, 3)
        return jnp.concatenate([forward, flip(backward)], -1)
