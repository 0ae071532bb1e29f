"""Adafactor (Shazeer and Stern, 2018), with the state and the results of `optax.adafactor`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

# A weight moves in proportion to its root mean square, but at least to this.
_SMALLEST_SIZE = 1e-3
_EPSILON = 1e-30


def adafactor(
    learning_rate: Any, *, decay_rate: float, weight_decay: float, by_size: bool
) -> optax.GradientTransformation:
    """Its weight decay is as in AdamW."""

    def descend(update: jax.Array, weight: Any) -> jax.Array:
        if by_size:
            update *= jnp.maximum(jnp.sqrt(jnp.mean(weight * weight)), _SMALLEST_SIZE)
        if weight_decay:
            update += learning_rate * weight_decay * weight
        return -update

    return optax.chain(
        _scale_by_factored_rms(decay_rate),
        optax.clip_by_block_rms(1.0),
        optax.scale(learning_rate),
        # Optax's own way to do this reads each weight twice, with a collective each time.
        optax.stateless_with_tree_map(descend),
    )


def _scale_by_factored_rms(decay_rate: float) -> optax.GradientTransformation:
    """Optax's own costs each sharded matrix a collective that XLA cannot merge with the others."""

    def update(gradients: Any, state: Any, _weights: Any = None) -> tuple[Any, Any]:
        decay = 1.0 - jnp.float32(state.count + 1) ** -decay_rate
        scaled, v_row, v_col, v = {}, dict(state.v_row), dict(state.v_col), dict(state.v)
        for name, gradient in gradients.items():
            squares = gradient * gradient + _EPSILON
            if v[name].shape == gradient.shape:
                v[name] = decay * v[name] + (1.0 - decay) * squares
                scaled[name] = gradient * v[name] ** -0.5
                continue
            short, long = map(int, np.argsort(gradient.shape))
            rows = decay * v_row[name] + (1.0 - decay) * squares.mean(long)
            v_col[name] = decay * v_col[name] + (1.0 - decay) * squares.mean(short)
            # Tied to the moment, its mean is summed over devices before any update is clipped.
            v_row[name], mean = jax.lax.optimization_barrier((rows, rows.mean(keepdims=True)))
            by_row = jnp.expand_dims((v_row[name] / mean) ** -0.5, long)
            scaled[name] = gradient * by_row * jnp.expand_dims(v_col[name] ** -0.5, short)
        return scaled, optax.FactoredState(state.count + 1, v_row, v_col, v)

    return optax.GradientTransformation(optax.scale_by_factored_rms().init, update)
