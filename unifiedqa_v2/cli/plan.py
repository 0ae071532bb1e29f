"""`uqa plan`."""

import dataclasses
import enum
import json
import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.chips import CHIPS, Chip

if TYPE_CHECKING:
    from unifiedqa_v2.model.sharding import Layout
    from unifiedqa_v2.training.plan import Plan

_MOST_DEVICES = 4096


class Platform(enum.StrEnum):
    GPU = "gpu"
    TPU = "tpu"
    CPU = "cpu"


def plan(
    devices: Annotated[int, typer.Option(min=1, max=_MOST_DEVICES, help="In all.")],
    chip: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"{', '.join(CHIPS)}. The default is h100, or v5e for a TPU."
        ),
    ] = None,
    memory: Annotated[
        float | None, typer.Option(min=0.1, metavar="GB", help="Of one device, if not the chip's.")
    ] = None,
    slices: Annotated[
        int | None, typer.Option(min=1, help="TPU slices, or GPU nodes, if not the fewest.")
    ] = None,
    platform: Annotated[Platform | None, typer.Option(help="If not the chip's.")] = None,
    tflops: Annotated[
        float | None, typer.Option(min=0.001, help="One device's peak, if not the chip's.")
    ] = None,
    utilisation: Annotated[
        float | None,
        typer.Option(min=0.001, max=1, help="Share of the peak between collectives, if known."),
    ] = None,
    lora_rank: options.LoraRank = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Estimate the layout, memory and time of a run, on machines that you do not have yet.

    Example: uqa plan --gin_file=models/11b.gin --gin_file=recipes/unifiedqa_v2.gin --chip h100
    --devices 8
    """
    figures = _chip(chip, platform, memory, tflops)
    # The GPU's compiler needs no GPU, and one that is here may be busy with a run.
    os.environ.update(
        JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(devices), CUDA_VISIBLE_DEVICES=""
    )
    from unifiedqa_v2 import set_up
    from unifiedqa_v2.settings.commands import for_planning
    from unifiedqa_v2.training.plan import Plan, planned_machine

    machine = planned_machine(figures, devices, slices)
    if platform:
        machine = dataclasses.replace(machine, platform=platform.value)
    planned = Plan(
        for_planning(options.flags(gin_file, gin_bindings, LORA_RANK=lora_rank)), machine
    )
    set_up()
    report, layouts = _report(planned, utilisation)
    print(json.dumps(report) if as_json else _describe(planned, report, *layouts))


def _chip(
    name: str | None, platform: Platform | None, memory: float | None, tflops: float | None
) -> Chip:
    chip = CHIPS.get((name or ("v5e" if platform == Platform.TPU else "h100")).lower())
    if chip is None:
        raise UserError(f"--chip is {name!r}, not one of {', '.join(CHIPS)}")
    if name and platform not in (None, chip.platform):
        raise UserError(f"--chip {name} is a {chip.platform.upper()}, but --platform is {platform}")
    return dataclasses.replace(
        chip,
        memory=memory * 1e9 if memory else chip.memory,
        peak_flops=tflops * 1e12 if tflops else chip.peak_flops,
        # A CPU's devices have no nodes to fill.
        slice_devices=_MOST_DEVICES if platform == Platform.CPU else chip.slice_devices,
    )


def _report(planned: Plan, utilisation: float | None) -> tuple[dict[str, Any], list[Layout]]:
    from unifiedqa_v2.training.hlo import Program
    from unifiedqa_v2.training.plan import peak_bytes

    def placed(layout: Layout, size: int) -> dict[str, Any]:
        return {
            "fits": size <= planned.machine.device_bytes,
            "bytes_per_device": size,
            "mesh": vars(layout.mesh),
            "microbatches": layout.microbatches,
            **vars(layout.execution),
        }

    compiled, compiler = planned.compile()
    cost, answering, steps = planned.timing(utilisation), planned.answering(), planned.run.steps
    # The CPU's compiler has other collectives than an accelerator's.
    sent = round(Program(compiled.as_text() or "").sent_bytes()) if compiler == "gpu" else None
    report = placed(planned.layout, peak_bytes(compiled)) | {
        "chip": planned.chip.name,
        "slices": planned.machine.slices,
        "compiler": compiler,
        "sent_bytes_per_step": cost.sent_bytes,
        "compiled_sent_bytes_per_step": sent,
        "bound": cost.bound,
        "seconds": cost.parts,
        "seconds_per_step": cost.seconds,
        "utilisation": utilisation or planned.seconds_at_peak() / cost.seconds,
        "hours": steps and steps * cost.seconds / 3600,
        "enough_devices": planned.enough_devices(utilisation),
        "inference": placed(*answering),
        "inference_in_int8": placed(*(in_int8 := planned.answering("int8"))),
    }
    return report, [planned.layout, answering.layout, in_int8.layout]


def _describe(planned: Plan, report: dict[str, Any], *layouts: Layout) -> str:
    from unifiedqa_v2.training.plan import WORTHWHILE_SPEED_UP

    machine, rows, steps = planned.machine, planned.run.batch_size, planned.run.steps
    group = "slice" if machine.platform == "tpu" else "node"
    lines = [
        f"Machine: {machine.devices} x {report['chip']} in {machine.slices} {group}"
        f"{'s' * (machine.slices > 1)}, with {machine.device_bytes / 1e9:.1f} GB usable on each"
    ]
    parts = {f"Training, {rows} rows a step": report, "Answering": report["inference"]}
    parts["With --quantize int8"] = report["inference_in_int8"]
    for (name, part), layout in zip(parts.items(), layouts, strict=True):
        verdict, size = "fits" if part["fits"] else "DOES NOT FIT", part["bytes_per_device"] / 1e9
        lines.append(f"{name}: {verdict}, {size:.1f} GB a device ({layout.describe()})")

    source = f"Training's memory is from the {report['compiler'].upper()}'s compiler"
    is_fallback = machine.platform == "gpu" and report["compiler"] == "cpu"
    lines.append(source + "; the `cuda` extra brings the GPU's" * is_fallback)
    if machine.devices > 1:
        compiled = report["compiled_sent_bytes_per_step"]
        sent = f"Each device sends about {report['sent_bytes_per_step'] / 1e9:.2f} GB a step"
        lines.append(sent + (f" ({compiled / 1e9:.2f} as compiled)" if compiled else ""))
    whole = f", {report['hours']:,.1f} hours for {steps:,} steps" if steps else ""
    times = (f"{name} {1e3 * seconds:,.0f}" for name, seconds in report["seconds"].items())
    lines += [
        f"Estimated time: {report['seconds_per_step']:.3g} s a step{whole}",
        f"The step is bound by {report['bound']} (ms: {', '.join(times)})",
    ]
    if machine.devices >= (enough := report["enough_devices"]):
        lines.append(
            f"More devices no longer help at {rows} rows a step: no number of them is over "
            f"{WORTHWHILE_SPEED_UP - 1:.0%} faster than {enough}"
        )
    return "\n".join(lines)
