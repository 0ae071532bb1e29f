"""The table of `uqa plan` in docs/scaling.md: python -m benchmarks.plans [MACHINE]..."""

import json
import subprocess
import sys
from pathlib import Path

_SIZES = ["small", "base", "large", "3b", "11b"]
# Platform, devices, slices, and a device's GB and bfloat16 TFLOP/s as its maker gives them.
_MACHINES = {
    "1 H100": ("gpu", 1, 1, 80, 989),
    "8 H100": ("gpu", 8, 1, 80, 989),
    "64 H100": ("gpu", 64, 8, 80, 989),
    "TPU v4-32": ("tpu", 16, 1, 32, 275),
    "TPU v5e-16": ("tpu", 16, 1, 16, 197),
    "TPU v5p-32": ("tpu", 16, 1, 95, 459),
    "TPU v6e-16": ("tpu", 16, 1, 32, 918),
}


def cell(size: str, machine: tuple) -> str:
    names = ["platform", "devices", "slices", "memory", "tflops"]
    command = [Path(sys.executable).with_name("uqa"), "plan", "--json"]
    command += [f"--gin_file=models/{size}.gin", "--gin_file=recipes/unifiedqa_v2.gin"]
    command += [f"--{name}={value}" for name, value in zip(names, machine, strict=True)]
    plan = json.loads(subprocess.check_output(command))
    mesh = "×".join(map(str, plan["mesh"].values())) + " r" * plan["remat"]
    mesh += f" m{plan['microbatches']}" * (plan["microbatches"] > 1)
    hours = f"{plan['hours']:.1f} h" if plan["fits"] else "**does not fit**"
    memory = "/".join(f"{p['bytes_per_device'] / 1e9:.0f}" for p in (plan, plan["inference"]))
    return f"{mesh}, {memory} GB, {hours}"


if __name__ == "__main__":
    print("| Machine | " + " | ".join(_SIZES) + " |\n|---" + "|---" * len(_SIZES) + "|")
    for name in sys.argv[1:] or _MACHINES:
        machine = _MACHINES[name]
        print(
            f"| {name} | " + " | ".join(cell(size, machine) for size in _SIZES) + " |", flush=True
        )
