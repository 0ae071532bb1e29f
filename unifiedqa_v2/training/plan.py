"""What a run would take on a machine, from shapes alone, before anyone rents it.

The memory is that of the real step, compiled. The time is the estimate of `model/costs.py`.
"""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.inference.footprint import working_bytes
from unifiedqa_v2.model.chips import Chip
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.costs import (
    TARGET_TOKENS_IN_A_ROW,
    Cost,
    Trained,
    step_operations,
    training_cost,
)
from unifiedqa_v2.model.devices import USABLE_MEMORY, Machine
from unifiedqa_v2.model.layout import inference_layout, training_layout
from unifiedqa_v2.model.quantisation import is_quantised
from unifiedqa_v2.model.sharding import Layout, make_mesh, sharding
from unifiedqa_v2.model.weights import abstract_weights
from unifiedqa_v2.training.batches import fit_shape, make_batch
from unifiedqa_v2.training.compilers import absent_gpus, without_cache
from unifiedqa_v2.training.config import TrainConfig
from unifiedqa_v2.training.step import TrainStep
from unifiedqa_v2.training.stream import Segment

MOST_DEVICES = 4096
# More devices help if some number of them would be this many times as fast.
WORTHWHILE_SPEED_UP = 1.25


class Placed(NamedTuple):
    layout: Layout
    bytes_per_device: int


def planned_machine(chip: Chip, devices: int, slices: int | None = None) -> Machine:
    """Unless `slices` is given, the fewest equal nodes or slices that hold the devices."""
    if slices is None:
        fewest = math.ceil(devices / chip.slice_devices)
        slices = next(count for count in range(fewest, devices + 1) if devices % count == 0)
    if devices % slices:
        raise UserError(f"{devices} devices do not divide into {slices} slices")
    usable = int(chip.memory * USABLE_MEMORY)
    return Machine(
        platform=chip.platform, devices=devices, slices=slices, device_bytes=usable, chip=chip
    )


class Plan:
    """Compiling needs as many devices as the machine has. They may be virtual."""

    def __init__(self, run: TrainConfig, machine: Machine, trained: Trained | None = None) -> None:
        assert run.architecture and run.batch_size and machine.chip
        self.run, self.machine, self.chip = run, machine, machine.chip
        self.config: T5Config = run.architecture
        self.batch = {
            "rows": run.batch_size,
            "length": run.lengths.inputs,
            "targets": TARGET_TOKENS_IN_A_ROW,
        }
        self.trained = trained or run.trained(self.config)
        self.layout = training_layout(
            self.config, machine, run.overrides, self.trained, **self.batch
        )
        self.cost = training_cost(self.config, machine, self.layout, self.trained, **self.batch)

    def timing(self, utilisation: float | None = None) -> Cost:
        """`utilisation` replaces the estimate of all but the communication."""
        if utilisation is None:
            return self.cost
        return dataclasses.replace(
            self.cost, computing={"products": self.seconds_at_peak() / utilisation}
        )

    def seconds_at_peak(self) -> float:
        operations = step_operations(self.config, self.trained, **self.batch)
        return operations / (self.machine.devices * self.chip.peak_flops)

    def enough_devices(self, utilisation: float | None = None) -> int:
        """The fewest devices that no other number beats by much, at the run's batch size."""
        in_slice = self.machine.devices // self.machine.slices
        most = in_slice if self.machine.slices > 1 else max(in_slice, self.chip.slice_devices)
        chip = dataclasses.replace(self.chip, slice_devices=most)
        seconds = {self.machine.devices: self.timing(utilisation).seconds}
        for devices in (2**power for power in range(MOST_DEVICES.bit_length())):
            machine = planned_machine(chip, devices)
            # The user's settings may not divide this many devices.
            with contextlib.suppress(UserError):
                machine = dataclasses.replace(machine, platform=self.machine.platform)
                other = Plan(self.run, machine, self.trained)
                if other.cost.memory_bytes <= machine.device_bytes:
                    seconds.setdefault(devices, other.timing(utilisation).seconds)
        enough = WORTHWHILE_SPEED_UP * min(seconds.values())
        return min(devices for devices in seconds if seconds[devices] <= enough)

    def compile(self) -> tuple[jax.stages.Compiled, str]:
        """The training step, and the platform whose compiler made it."""
        count = self.machine.devices
        if self.machine.platform == "gpu" and (gpus := absent_gpus(self.chip, count)):
            with without_cache():
                return self._compile(gpus), "gpu"
        return self._compile(jax.devices()[:count]), "cpu"

    def answering(self, quantize: str | None = None) -> Placed:
        """For the fullest round, with the longest inputs and answers."""
        overrides = dataclasses.replace(self.run.overrides, quantize=quantize)
        layout = inference_layout(self.config, self.machine, overrides)
        mesh = jax.sharding.AbstractMesh(dataclasses.astuple(layout.mesh), tuple(vars(layout.mesh)))
        weights: Any = abstract_weights(self.config, mesh, layout.execution.operands)
        held = sum(
            math.prod(weight.sharding.shard_shape(weight.shape))
            * (1 if layout.execution.quantize and is_quantised(name) else weight.dtype.itemsize)
            for name, weight in weights.items()
        )
        working = working_bytes(
            self.config, layout.execution, layout.mesh, self.run.lengths, self.machine.platform
        )
        return Placed(layout, held + working)

    def _compile(self, devices: Sequence[jax.Device]) -> jax.stages.Compiled:
        layout, rows, length = self.layout, self.batch["rows"], self.batch["length"]
        mesh = make_mesh(layout.mesh, devices)
        run = self.run
        step = TrainStep(
            self.config, layout.execution, run.hyperparameters, mesh, steps=run.steps, lora=run.lora
        )
        typical = [[Segment(np.ones(length, int), np.ones(self.batch["targets"], int))]] * rows
        shards = layout.mesh.batch_shards
        shape = fit_shape([typical], length=length, microbatches=layout.microbatches, shards=shards)
        placement = sharding(mesh, None, "batch")
        batch = jax.tree.map(
            lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placement),
            make_batch(typical, shape),
        )
        with jax.set_mesh(mesh):
            return step.jitted.lower(step.abstract_state, batch, 0, step.abstract_frozen).compile()


def peak_bytes(compiled: jax.stages.Compiled) -> int:
    usage: Any = compiled.memory_analysis()
    kept = usage.argument_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
    return kept + usage.temp_size_in_bytes
