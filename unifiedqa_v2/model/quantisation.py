"""Kernels in int8, with a scale for each output.

An accelerator widens them as it multiplies. A CPU multiplies integers, so there the activations
are quantised too, with a scale for each token. T5's have large outliers, which would leave the
other features few levels. So both operands are first rotated, in blocks of features, by a
Hadamard matrix. That spreads an outlier over its block, and leaves the product as it was.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from unifiedqa_v2.model.precision import einsum, matmul

_LARGEST = 127
_BLOCK = 64


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["values", "scales"],
    meta_fields=["dtype", "rotated"],
)
@dataclasses.dataclass(frozen=True)
class Quantised:
    values: jax.Array
    # With as many axes, so that both can be rearranged alike.
    scales: jax.Array
    # Of the kernel that it stands for.
    dtype: np.dtype
    # For products of integers, which take a matrix of [inputs, outputs].
    rotated: bool

    def einsum(self, equation: str, x: jax.Array, dtype: DTypeLike | None) -> jax.Array:
        if not self.rotated:
            return einsum(equation, x, (self.values * self.scales).astype(self.dtype), dtype)
        values, scales = _in_int8(_rotate(x.astype(jnp.float32), self.dtype), axis=1)
        sums = jnp.einsum(equation, values, self.values, preferred_element_type=jnp.int32)
        return (sums * scales * self.scales).astype(dtype or x.dtype)


def is_quantised(name: str) -> bool:
    """Errors in the output layer change more answers than those in all the others together."""
    return name.endswith("/kernel") and "/layers" in name


def quantise(name: str, kernel: jax.Array, dtype: DTypeLike, platform: str) -> Quantised:
    # The decoder applies these head by head, and the keys transposed.
    by_head = name.startswith("decoder/") and name.endswith(("/key/kernel", "/value/kernel"))
    rotated = platform == "cpu" and not by_head
    values, scales = _quantiser(rotated, kernel.sharding)(kernel)
    return Quantised(values, scales, jnp.dtype(dtype), rotated)


@functools.cache
def _quantiser(rotated: bool, sharding: jax.NamedSharding) -> jax.stages.Wrapped:
    def quantise_kernel(kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _in_int8(_rotate(kernel.T, jnp.float32).T if rotated else kernel, axis=0)

    of_scales = sharding.update(spec=jax.P(None, *sharding.spec[1:]))
    return jax.jit(quantise_kernel, out_shardings=(sharding, of_scales))


def _in_int8(x: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    # The floor keeps a row of zeros from dividing by zero.
    scales = jnp.maximum(jnp.abs(x).max(axis, keepdims=True), 1e-30) / _LARGEST
    return jnp.round(x / scales).astype(jnp.int8), scales


def _rotate(x: jax.Array, operands: DTypeLike) -> jax.Array:
    size = math.gcd(x.shape[-1], _BLOCK)
    signs = (-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    rotated = matmul(x.reshape(-1, size), jnp.asarray(signs, operands)) * size**-0.5
    return rotated.reshape(x.shape)
