"""Tries the fused attention kernel on the real devices, before a run or an answer relies on it."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unifiedqa_v2.model.attention import KERNELS
from unifiedqa_v2.model.config import MIXED, T5Config
from unifiedqa_v2.model.devices import Machine
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.sharding import MeshShape, make_mesh
from unifiedqa_v2.runtime import hosts

# Of each result's norm. Rounding alone leaves about a quarter of this.
_TOLERANCES = {"bfloat16": 2e-2, "float32": 1e-4}
# Enough work to fill a device, in scores that the plain kernel has room for.
_SCORES = 2**26
_LONGEST = 2048
_SEGMENTS_IN_A_ROW = 3
_TIMED_CALLS, _TIMINGS = 8, 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """The worst figures of all hosts."""

    # The largest relative difference from the plain kernel, in the output or a gradient.
    difference: float = math.inf
    tolerance: float
    # The plain kernel's time over the fused one's.
    speed_up: float = 0.0
    # Why the fused kernel did not run, if it did not.
    failure: str = ""

    @property
    def winner(self) -> str:
        return "fused" if self.difference <= self.tolerance and self.speed_up > 1 else "plain"

    def describe(self) -> str:
        if self.failure:
            return f"plain attention, as the fused kernel failed: {self.failure}"
        return (
            f"{self.winner} attention: the fused kernel differs from the plain one by "
            f"{self.difference:.1e}, and has {self.speed_up:.2f} times its speed"
        )


def with_proven_attention(
    overrides: Overrides, config: T5Config, machine: Machine, *, length: int, gradients: bool
) -> tuple[Overrides, Trial | None]:
    """Every process must call it. There is no trial on a CPU, or if the user named a kernel."""
    if overrides.attention or machine.platform == "cpu" or overrides.dtype == MIXED:
        return overrides, None
    dtype = overrides.dtype or machine.dtype
    trial = try_fused(config.num_heads, config.head_dim, length, dtype, gradients=gradients)
    return dataclasses.replace(overrides, attention=trial.winner), trial


def try_fused(heads: int, head_dim: int, length: int, dtype: str, *, gradients: bool) -> Trial:
    """On the first device of every process. All get the same result."""
    difference, speed_up, failure = math.inf, 0.0, ""
    with jax.set_mesh(make_mesh(MeshShape(), jax.local_devices()[:1])):
        try:
            operands = _operands(heads, head_dim, min(length, _LONGEST), dtype)
            plain, fused = (_compile(name, operands, gradients) for name in ("plain", "fused"))
            difference = float(_difference(fused(), plain()))
            speed_up = _seconds(plain) / _seconds(fused)
        # Each compiler has its own errors for a chip or a shape that it cannot handle.
        except Exception as error:
            failure = f"{type(error).__name__}: {error}".splitlines()[0]
    differences, speed_ups = hosts.gather(np.array([difference, speed_up], np.float32)).T
    return Trial(
        difference=float(differences.max()),
        tolerance=_TOLERANCES[dtype],
        speed_up=float(speed_ups.min()),
        failure=max(hosts.gather_text(failure)),
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _operands(heads: int, head_dim: int, length: int, dtype: str) -> tuple[jax.Array, ...]:
    heads = min(heads, _SCORES // length**2)
    rows = max(2, _SCORES // (heads * max(length, 512) ** 2))

    def noise(*shape: int) -> jax.Array:
        # As good as random for this, and much quicker to compile.
        places = jnp.arange(math.prod(shape), dtype=jnp.uint32) * np.uint32(2654435761)
        return ((places ^ places >> 15) * np.uint32(2246822519) / 2.0**31 - 1).reshape(shape)

    vectors = noise(4, rows, length, heads, head_dim).astype(dtype)
    starts = noise(rows, length) < 2 * _SEGMENTS_IN_A_ROW / length - 1
    return *vectors, 2 * noise(heads, length, length), starts.cumsum(1)


def _compile(kernel: str, operands: tuple[jax.Array, ...], gradients: bool) -> Callable[[], Any]:
    def attend(segments: jax.Array, bias: jax.Array, *vectors: jax.Array) -> jax.Array:
        # Heads lie inside tokens, as the model's projections leave them.
        return KERNELS[kernel](*(x.swapaxes(1, 2) for x in vectors), bias, segments).swapaxes(1, 2)

    @jax.jit
    def run(*operands: jax.Array) -> tuple[jax.Array, ...]:
        *vectors, d_mixed, bias, segments = operands
        mixed, backward = jax.vjp(functools.partial(attend, segments), bias, *vectors)
        return (mixed, *backward(d_mixed)) if gradients else (mixed,)

    return functools.partial(run, *operands)


@jax.jit
def _difference(actual: tuple[jax.Array, ...], expected: tuple[jax.Array, ...]) -> jax.Array:
    pairs = zip(*jax.tree.map(jnp.float32, (actual, expected)), strict=True)
    return jnp.stack([jnp.linalg.norm(a - b) / jnp.linalg.norm(b) for a, b in pairs]).max()


def _seconds(call: Callable[[], Any]) -> float:
    def once() -> float:
        began = time.perf_counter()
        for _ in range(_TIMED_CALLS):
            result = call()
        jax.block_until_ready(result)
        return time.perf_counter() - began

    return min(once() for _ in range(_TIMINGS))
