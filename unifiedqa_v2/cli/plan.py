"""`uqa plan`."""

import enum
import json
import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.errors import UserError

if TYPE_CHECKING:
    from unifiedqa_v2.training.plan import Plan

_MOST_DEVICES = 4096


class Platform(enum.StrEnum):
    GPU = "gpu"
    TPU = "tpu"
    CPU = "cpu"


def plan(
    devices: Annotated[int, typer.Option(min=1, max=_MOST_DEVICES, help="In all.")],
    memory: Annotated[float, typer.Option(min=0.1, metavar="GB", help="Of one device.")],
    slices: Annotated[int, typer.Option(min=1, help="TPU slices, or GPU nodes.")] = 1,
    platform: Platform = Platform.GPU,
    tflops: Annotated[
        float, typer.Option(min=0.001, help="One device's peak. The default is an H100's.")
    ] = 989,
    utilisation: Annotated[float, typer.Option(min=0.001, max=1, help="Share of the peak.")] = 0.4,
    as_json: Annotated[bool, typer.Option("--json")] = False,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Estimate the layout, memory and time of a run, on machines that you do not have yet.

    Example: uqa plan --gin_file=models/11b.gin --gin_file=recipes/unifiedqa_v2.gin --devices 8
    --memory 80
    """
    if devices % slices:
        raise UserError(f"{devices} devices do not divide into {slices} slices")
    os.environ["JAX_PLATFORMS"], os.environ["JAX_NUM_CPU_DEVICES"] = "cpu", str(devices)
    from unifiedqa_v2 import set_up
    from unifiedqa_v2.model.devices import USABLE_MEMORY, Machine
    from unifiedqa_v2.settings.commands import for_planning
    from unifiedqa_v2.training import plan as planning

    config = for_planning(options.flags(gin_file, gin_bindings))
    model, rows, length = config.architecture, config.batch_size, config.lengths.inputs
    assert model and rows
    usable = int(memory * 1e9 * USABLE_MEMORY)
    machine = Machine(platform=platform, devices=devices, slices=slices, device_bytes=usable)
    set_up()

    def describe(planned: "Plan") -> dict[str, Any]:
        return {
            "fits": planned.bytes_per_device <= usable,
            "bytes_per_device": planned.bytes_per_device,
            "mesh": vars(planned.layout.mesh),
            "microbatches": planned.layout.microbatches,
            **vars(planned.layout.execution),
        }

    training = planning.plan_training(
        model, machine, config.overrides, config.hyperparameters, rows=rows, length=length
    )
    inference = planning.plan_inference(model, machine, config.overrides, config.lengths)
    operations = planning.step_operations(model, rows=rows, length=length)
    seconds = operations / (devices * tflops * 1e12 * utilisation)
    hours = config.steps and config.steps * seconds / 3600
    if as_json:
        timing = {"utilisation": utilisation, "seconds_per_step": seconds, "hours": hours}
        print(json.dumps(describe(training) | timing | {"inference": describe(inference)}))
        return
    for name, planned in [(f"Training, {rows} rows a step", training), ("Answering", inference)]:
        verdict = "fits" if planned.bytes_per_device <= usable else "DOES NOT FIT"
        print(f"{name}: {verdict}, {planned.bytes_per_device / 1e9:.1f} GB a device", end="")
        print(f" of {usable / 1e9:.1f} usable ({planned.layout.describe()})")
    whole = f", {hours:,.1f} hours for {config.steps:,} steps" if hours else ""
    print(f"At {utilisation:.0%} of {tflops:g} TFLOP/s a device: {seconds:.3g} s a step{whole}")
