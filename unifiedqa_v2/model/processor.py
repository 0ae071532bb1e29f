"""How this machine's processor multiplies fastest: in which type, and by which library."""

import contextlib
import functools
import hashlib
import os
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from unifiedqa_v2 import locations
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import MIXED
from unifiedqa_v2.model.precision import matmul

_VARIABLE = "UQA_CPU_DTYPE"
_INSTRUCTIONS = {"avx512_bf16", "amx_bf16", "bf16"}
# Rounding the operands takes time too, and a smaller gain is not worth any change of answers.
_WORTHWHILE = 1.3


def default_dtype() -> str:
    if chosen := os.environ.get(_VARIABLE):
        if chosen not in ("float32", MIXED):
            raise UserError(f"{_VARIABLE} is {chosen!r}, not float32 or {MIXED}")
        return chosen
    # The processes of a job must all choose alike, and their processors may differ.
    return MIXED if jax.process_count() == 1 and _gains_from_bfloat16() else "float32"


def training_options(operands: str) -> dict[str, Any]:
    """For XLA's compiler."""
    # XLA schedules for low peak memory on an accelerator, but on a CPU only when asked. That is
    # faster too, as more arrays are still in the cache when they are read.
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    # With AVX2, YNNPACK's products of a whole batch are slower than XLA's others. They round
    # differently, so a timing must not decide: a run would not resume exactly.
    if operands == "float32" and {"avx2", "avx512f"} & {*_description().split()} == {"avx2"}:
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options


@functools.cache
def _gains_from_bfloat16() -> bool:
    """Some have the instructions and gain nothing, so one that has them is timed, once."""
    description = _description()
    if _INSTRUCTIONS.isdisjoint(description.split()):
        return False
    key = hashlib.sha256(f"{jax.__version__} {description}".encode()).hexdigest()[:16]
    record = locations.cache_dir() / f"bfloat16-speed-up-{key}"
    with contextlib.suppress(OSError, ValueError):
        return float(record.read_text()) > _WORTHWHILE
    speed_up = _speed_up()
    with contextlib.suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(str(speed_up))
    return speed_up > _WORTHWHILE


def _description() -> str:
    """The name and the instructions of the first core. Empty except on Linux."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        first = iter(lines.readline, "\n")
        wanted = ("model name", "flags", "Features")
        return "".join(x for x, _ in zip(first, range(100), strict=False) if x.startswith(wanted))
    return ""


def _speed_up() -> float:
    product, least = jax.jit(matmul), {"float32": float("inf"), "bfloat16": float("inf")}
    with jax.default_device(jax.devices("cpu")[0]):
        x, kernels = jnp.ones((1024, 768)), {name: jnp.ones((768, 2048), name) for name in least}
        # In turns, so that a busy moment slows both.
        for name in [*least] * 8:
            began = time.perf_counter()
            product(x, kernels[name]).block_until_ready()
            least[name] = min(least[name], time.perf_counter() - began)
    return least["float32"] / least["bfloat16"]
