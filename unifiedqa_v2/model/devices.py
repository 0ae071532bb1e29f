"""The machine: joining other processes, what its devices offer, and keeping compiled programs."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import psutil

from unifiedqa_v2 import locations
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.sharding import count_slices

# A process that stays silent this long is taken for dead, and the others exit.
_HEARTBEAT_SECONDS = 60
# The rest of an accelerator's memory is for its runtime and for communication.
USABLE_MEMORY = 0.9
# An accelerator's compiler orders its work to save memory. The CPU's does so only when asked,
# and then finds more of its arrays still in the cache.
SAVING_MEMORY: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Machine:
    """What the choice of a layout depends on. `uqa plan` describes ones that are not there."""

    platform: str
    devices: int
    slices: int
    device_bytes: int

    @classmethod
    def of(cls, devices: Sequence[jax.Device]) -> "Machine":
        # Hosts differ slightly, and must all choose one layout. So memory counts in whole GiB.
        local = jax.local_devices()
        stats = local[0].memory_stats() or {}
        limit = stats.get("bytes_limit") or psutil.virtual_memory().total // len(local)
        return cls(
            platform=devices[0].platform,
            devices=len(devices),
            slices=count_slices(devices),
            device_bytes=max(1, limit >> 30) << 30,
        )

    @property
    def dtype(self) -> str:
        # T5 overflows in float16, and on a CPU bfloat16 is slower than float32.
        return "float32" if self.platform == "cpu" else "bfloat16"

    @property
    def attention(self) -> str:
        return "blocked" if self.platform == "cpu" else "plain"


def keep_compilations() -> None:
    """Turns JAX's persistent cache on, unless the user has set it up, or it cannot be written."""
    folder = locations.cache_dir() / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK) and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Inference is made of many small programs, each below the default threshold.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_working_memory() -> None:
    """Has glibc reuse blocks of up to 32 MiB, which it learns to do from one that is freed.

    `uqa` tells it so as it starts, which a library cannot.
    """
    np.empty(2**25 - 2**16, np.uint8)


def join_processes() -> None:
    """Joins the job that UQA_COORDINATOR names: `auto` on TPU, GKE or Slurm, else HOST:PORT."""
    coordinator = os.environ.get("UQA_COORDINATOR")
    if not coordinator or jax.distributed.is_initialized():
        return
    # Training catches SIGTERM itself, the same way on one process and on many.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator == "auto":
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
    else:
        _join_at(coordinator)
    if not is_lead_process():
        logging.getLogger("unifiedqa_v2").setLevel(logging.WARNING)


def _join_at(coordinator: str) -> None:
    try:
        count, index = (int(os.environ[f"UQA_PROCESS_{name}"]) for name in ("COUNT", "INDEX"))
    except (KeyError, ValueError):
        raise UserError(
            "with an address in UQA_COORDINATOR, set UQA_PROCESS_COUNT and UQA_PROCESS_INDEX too"
        ) from None
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        coordinator_bind_address=coordinator,
    )


def is_lead_process() -> bool:
    """The one process that writes results and shows progress."""
    return jax.process_index() == 0
