"""The one place where a weight meets an activation."""

import functools

import jax
from flax import nnx
from jax.typing import DTypeLike

from unifiedqa_v2.model.lora import Adapted
from unifiedqa_v2.model.precision import product
from unifiedqa_v2.model.quantisation import Quantised
from unifiedqa_v2.model.sharding import constrain


class Linear(nnx.Module):
    """A product with a kernel, in the kernel's type. The result has the activations' type."""

    def __init__(self, kernel: jax.Array | Quantised | Adapted) -> None:
        self.kernel = nnx.data(kernel)

    @property
    def operands(self) -> DTypeLike:
        return self.kernel.dtype

    def __call__(self, x: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
        """Maps the last axis of `x` through a matrix. `dtype` asks for a wider result."""
        # With more than two axes, XLA on a CPU copies and transposes `x` for the kernel's gradient.
        flat = self.einsum("ni,io->no", x.reshape(-1, x.shape[-1]), dtype)
        return flat.reshape(*x.shape[:-1], -1)

    def einsum(self, equation: str, x: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
        """For a kernel of any shape, which is the equation's second operand."""
        if isinstance(kernel := self.kernel, (Quantised, Adapted)):
            return kernel.einsum(equation, x, dtype)
        return product(equation, x, kernel, dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def look_up(table: jax.Array, tokens: jax.Array, dtype: DTypeLike) -> jax.Array:
    """The tokens' rows in `dtype`, with a gradient that is summed in the table's own type.

    A common token adds to its row thousands of times, and in bfloat16 4,096 ones sum to 256.
    """
    # Rounded in its shards, so that devices exchange the narrow table.
    return constrain(constrain(table.astype(dtype), "vocab", "embed"), "vocab")[tokens]


@look_up.defjvp
def _look_up_tangent(
    dtype: DTypeLike, primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (table, tokens), (d_table, _) = primals, tangents
    return look_up(table, tokens, dtype), constrain(d_table, "vocab")[tokens].astype(dtype)
