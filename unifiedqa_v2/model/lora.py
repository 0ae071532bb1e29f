"""LoRA (Hu et al., 2021): a frozen kernel, plus a product of two thin matrices that is trained.

The adapter of `.../query/kernel` is `.../query/lora_a`, of [inputs, rank], and `.../query/lora_b`,
of [rank, outputs].
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.precision import product
from unifiedqa_v2.model.weights import Spec, Weights, weight_specs

TARGETS = ("query", "key", "value", "out", "wi", "wo")
MOST_RANK = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lora:
    rank: int
    alpha: float
    targets: Sequence[str] = TARGETS

    def __post_init__(self) -> None:
        if not (1 <= self.rank <= MOST_RANK and self.alpha > 0):
            raise UserError(f"LORA_RANK must be from 1 to {MOST_RANK}, and LORA_ALPHA above 0")
        if not self.targets or {*self.targets} - {*TARGETS}:
            raise UserError(f"LORA_TARGETS must be some of {', '.join(TARGETS)}")
        # One spelling, so that a run resumes whatever the order.
        object.__setattr__(self, "targets", tuple(x for x in TARGETS if x in self.targets))

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def kernels(self, config: T5Config) -> list[str]:
        """`wi` also stands for a gated model's `wi_0` and `wi_1`."""
        kernels = (name for name in weight_specs(config) if name.endswith("/kernel"))
        return [name for name in kernels if name.split("/")[-2].partition("_")[0] in self.targets]

    def specs(self, config: T5Config) -> dict[str, Spec]:
        """As in PEFT, the first matrix starts with a variance of 1 / (3 x inputs)."""
        specs, of_model = {}, weight_specs(config)
        for kernel in self.kernels(config):
            (inputs, outputs), (input_axis, output_axis), _ = of_model[kernel]
            down, up = adapter_names(kernel)
            specs[down] = Spec((inputs, self.rank), (input_axis, None), (3 * inputs) ** -0.5)
            specs[up] = Spec((self.rank, outputs), (None, output_axis), 0.0)
        return specs

    def apply(self, frozen: Weights, adapters: Weights) -> Weights:
        """Both are stacked, or neither is."""
        weights: dict[str, Any] = dict(frozen)
        for name, kernel in frozen.items():
            down, up = adapter_names(name)
            if down in adapters:
                weights[name] = Adapted(kernel, adapters[down], self.scale * adapters[up])
        return weights


def adapter_names(kernel: str) -> tuple[str, str]:
    module = kernel.removesuffix("/kernel")
    return f"{module}/lora_a", f"{module}/lora_b"


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["kernel", "down", "up"],
    meta_fields=["input_axis"],
)
@dataclasses.dataclass(frozen=True)
class Adapted:
    """Never summed: that would need the whole kernel's gradient, and round small changes away."""

    kernel: jax.Array
    # [the kernel's input axis, rank] and [rank, its other axes].
    down: jax.Array
    up: jax.Array
    input_axis: int = 0

    @property
    def dtype(self) -> jnp.dtype:
        return self.kernel.dtype

    def astype(self, dtype: DTypeLike) -> Adapted:
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def by_head(self, heads: int, order: Sequence[int]) -> Adapted:
        """With the kernel's axes [inputs, heads, head size] in `order`, the last two unswapped."""
        kernel, up = (x.reshape(len(x), heads, -1) for x in (self.kernel, self.up))
        return Adapted(kernel.transpose(order), self.down, up, order.index(0))

    def einsum(self, equation: str, x: jax.Array, dtype: DTypeLike | None) -> jax.Array:
        left, right, result = equation.replace("->", ",").split(",")
        axis = right[self.input_axis]
        factors = [(f"{axis}r", self.down), (f"r{right.replace(axis, '')}", self.up)]
        # The decoder applies its keys transposed, and so the second factor first.
        (first_axes, first), (second_axes, second) = factors if axis in left else factors[::-1]
        thin = f"{(left if axis in left else result).replace(axis, '')}r"
        reduced = product(f"{left},{first_axes}->{thin}", x, first)
        added = product(f"{thin},{second_axes}->{result}", reduced, second, dtype)
        return product(equation, x, self.kernel, dtype) + added
