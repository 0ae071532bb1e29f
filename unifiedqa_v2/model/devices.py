"""What the devices of a machine offer."""

import dataclasses
from collections.abc import Sequence

import jax
import psutil

from unifiedqa_v2.model import processor
from unifiedqa_v2.model.chips import Chip, find_chip
from unifiedqa_v2.model.sharding import count_slices

# The rest of an accelerator's memory is for its runtime and for communication.
USABLE_MEMORY = 0.9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Machine:
    """What the choice of a layout depends on. `uqa plan` describes ones that are not there."""

    platform: str
    devices: int
    slices: int
    device_bytes: int
    # None for a CPU, and for an accelerator that is not in the table.
    chip: Chip | None = None

    @classmethod
    def of(cls, devices: Sequence[jax.Device]) -> Machine:
        # Hosts differ slightly, and must all choose one layout. So memory counts in whole GiB.
        local = jax.local_devices()
        stats = local[0].memory_stats() or {}
        limit = stats.get("bytes_limit") or psutil.virtual_memory().total // len(local)
        return cls(
            platform=devices[0].platform,
            devices=len(devices),
            slices=count_slices(devices),
            device_bytes=max(1, limit >> 30) << 30,
            chip=find_chip(devices[0].device_kind),
        )

    @property
    def dtype(self) -> str:
        # T5 overflows in float16.
        return processor.default_dtype() if self.platform == "cpu" else "bfloat16"

    @property
    def attention(self) -> str:
        return "blocked" if self.platform == "cpu" else "plain"


def describe_devices() -> str:
    """Such as "8 GPU (NVIDIA H100 80GB HBM3)"."""
    first, *_ = devices = jax.devices()
    kind = "" if first.platform == "cpu" else f" ({first.device_kind})"
    return f"{len(devices)} {first.platform.upper()}{kind}"
