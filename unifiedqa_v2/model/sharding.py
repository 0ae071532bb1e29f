"""The device mesh, and the one table that maps logical axes onto it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from unifiedqa_v2.model.config import Execution

Axes = Sequence[str | None]

RULES: dict[str, str | tuple[str, ...]] = {
    "batch": ("data", "fsdp"),
    # Only weights name this axis. Activations keep their features whole.
    "embed": "fsdp",
    "heads": "model",
    "mlp": "model",
    "vocab": "model",
}


@dataclasses.dataclass(frozen=True)
class MeshShape:
    """The degrees of data parallelism, of FSDP and of model (tensor) parallelism."""

    data: int = 1
    fsdp: int = 1
    model: int = 1

    @property
    def batch_shards(self) -> int:
        return self.data * self.fsdp

    @property
    def weight_shards(self) -> int:
        return self.fsdp * self.model

    def across(self, slices: int) -> MeshShape:
        """How many slices each axis spans. The links between them carry the outermost axes."""
        spans = []
        for size in (self.data, self.fsdp, self.model):
            spans.append(math.gcd(size, slices))
            slices //= spans[-1]
        return MeshShape(*spans)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    mesh: MeshShape
    execution: Execution
    microbatches: int = 1

    def describe(self) -> str:
        parts = [f"{axis} {size}" for axis, size in vars(self.mesh).items() if size > 1]
        parts += [f"{self.microbatches} microbatches"] * (self.microbatches > 1)
        parts += [name for name in ("remat", "scan_layers") if getattr(self.execution, name)]
        return ", ".join([self.execution.precision, *parts])


def count_slices(devices: Sequence[jax.Device]) -> int:
    """Groups of devices with fast links inside: TPU slices, or GPU nodes."""
    return len({getattr(device, "slice_index", 0) for device in devices})


def make_mesh(shape: MeshShape, devices: Sequence[jax.Device]) -> Mesh:
    sizes = dataclasses.astuple(shape)
    slices = count_slices(devices)
    if slices == 1:
        grid = mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    else:
        across = dataclasses.astuple(shape.across(slices))
        within = [size // outer for size, outer in zip(sizes, across, strict=True)]
        grid = mesh_utils.create_hybrid_device_mesh(
            within, across, devices, allow_split_physical_axes=True
        )
    return Mesh(grid, ("data", "fsdp", "model"))


def partition(axes: Axes) -> PartitionSpec:
    return PartitionSpec(*(RULES[axis] if axis else None for axis in axes))


def sharding(mesh: Mesh | AbstractMesh, *axes: str | None) -> NamedSharding:
    """With no axes, every device holds the whole array."""
    return NamedSharding(mesh, partition(axes))


def constrain(x: jax.Array, *axes: str | None) -> jax.Array:
    """Pins the leading axes of an activation, where there is a mesh to pin them to."""
    if jax.sharding.get_abstract_mesh().size <= 1:
        return x
    return jax.lax.with_sharding_constraint(x, partition(axes))


def is_on_one_cpu(array: jax.Array) -> bool:
    devices: set[Any] = array.sharding.device_set
    return [device.platform for device in devices] == ["cpu"]


def distribute(array: np.ndarray, mesh: Mesh, *axes: str | None) -> jax.Array:
    """Puts an array that every process has worked out alike onto the devices."""
    return jax.make_array_from_callback(array.shape, sharding(mesh, *axes), array.__getitem__)
