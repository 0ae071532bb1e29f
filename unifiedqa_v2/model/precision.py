"""Products in which float32 means float32.

By default, JAX multiplies float32 arrays in bfloat16 on a TPU and in TF32 on a GPU. Each product
asks for more by itself, so that a program that imports this one keeps its own setting.
"""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def full_precision(*operands: jax.Array | DTypeLike) -> contextlib.AbstractContextManager[Any]:
    """Applies to the products traced inside it, and to the gradients that JAX derives from them.

    A custom gradient is traced later, and must ask again.
    """
    if all(jnp.result_type(operand) == jnp.float32 for operand in operands):
        return jax.default_matmul_precision("highest")
    return contextlib.nullcontext()


def matmul(left: jax.Array, right: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
    with full_precision(left, right):
        return jnp.matmul(left, right, preferred_element_type=dtype)


def einsum(
    equation: str, left: jax.Array, right: jax.Array, dtype: DTypeLike | None = None
) -> jax.Array:
    with full_precision(left, right):
        return jnp.einsum(equation, left, right, preferred_element_type=dtype)
