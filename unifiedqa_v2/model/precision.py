"""Products in which float32 means float32, and narrow operands give what was asked for.

By default, JAX multiplies float32 arrays in bfloat16 on a TPU and in TF32 on a GPU. Each product
asks for more by itself, so that a program that imports this one keeps its own setting.

The right operand sets the type of a product's operands, and the left one that of its result. So
float32 activations meet a bfloat16 weight in bfloat16, and stay float32.
"""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike


def full_precision(*operands: jax.Array | DTypeLike) -> contextlib.AbstractContextManager[Any]:
    """Applies to the products traced inside it, and to the gradients that JAX derives from them.

    A custom gradient is traced later, and must ask again.
    """
    if all(jnp.result_type(operand) == jnp.float32 for operand in operands):
        return jax.default_matmul_precision("highest")
    return contextlib.nullcontext()


def matmul(left: jax.Array, right: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
    with full_precision(right):
        return jnp.matmul(
            left.astype(right.dtype), right, preferred_element_type=dtype or left.dtype
        )


def einsum(
    equation: str, left: jax.Array, right: jax.Array, dtype: DTypeLike | None = None
) -> jax.Array:
    if left.dtype != right.dtype:
        return narrow_einsum(equation, left, right, dtype)
    with full_precision(right):
        return jnp.einsum(equation, left, right, preferred_element_type=dtype)


def laid_out(x: jax.Array) -> jax.Array:
    """Really transposed in memory. XLA would fold that into a product, and a CPU's products with a
    transposed left operand have only a slow kernel, in float32."""
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def product(
    equation: str, x: jax.Array, weight: jax.Array, dtype: DTypeLike | None = None
) -> jax.Array:
    """With a weight, in the weight's type."""
    return (einsum if weight.dtype == jnp.float32 else narrow_einsum)(equation, x, weight, dtype)


def narrow_einsum(
    equation: str, left: jax.Array, right: jax.Array, dtype: DTypeLike | None = None
) -> jax.Array:
    """The right operand's gradient is summed in float32, and rounded only when it is complete.

    JAX's own gradient would round each device's share, and add the shares in bfloat16. After a
    float32 result it would also widen the operands again.
    """
    return _narrow_einsum(equation, left.dtype, dtype or left.dtype, left, right)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _narrow_einsum(*arguments: Any) -> jax.Array:
    return _forward(*arguments)[0]


def _forward(
    equation: str, _left_dtype: DTypeLike, dtype: DTypeLike, left: jax.Array, right: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    left = left.astype(right.dtype)
    return einsum(equation, left, right, dtype), (left, right)


def _backward(
    equation: str,
    left_dtype: DTypeLike,
    _dtype: DTypeLike,
    saved: tuple[jax.Array, jax.Array],
    d_result: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    left, right = saved
    left_axes, right_axes, result_axes = equation.replace("->", ",").split(",")
    d_result = d_result.astype(right.dtype)
    d_left = einsum(f"{result_axes},{right_axes}->{left_axes}", d_result, right, left_dtype)
    if left_dtype != right.dtype:
        order = "".join(sorted(left_axes, key=lambda axis: axis not in right_axes))
        left, left_axes = laid_out(jnp.einsum(f"{left_axes}->{order}", left)), order
    d_right = einsum(f"{left_axes},{result_axes}->{right_axes}", left, d_result, jnp.float32)
    return d_left, d_right.astype(right.dtype)


_narrow_einsum.defvjp(_forward, _backward)
