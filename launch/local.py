#!/usr/bin/env python3
"""Runs a command as several joined processes on this machine.

Example: launch/local.py --processes 2 --gpus 4 -- uqa train my.csv --model v2-3b --out runs/mine
"""

import argparse
import os
import shlex
import signal
import socket
import subprocess
import sys
import time

import common

# Once one process has failed the others cannot save. This is for their last messages.
_SECONDS_TO_FOLLOW = 5


def main() -> int:
    parser = common.make_parser(__doc__)
    parser.add_argument("--processes", type=common.positive, default=2, help="default: 2")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument("--gpus", type=common.positive, help="for each process")
    devices.add_argument(
        "--cpu-devices", type=common.positive, default=1, help="for each process (default: 1)"
    )
    parser.add_argument("--port", type=common.positive, help="on loopback (default: a free one)")
    options = common.parse(parser)
    common.check_can_join(options.command, options.processes)

    coordinator = f"127.0.0.1:{options.port or _free_port()}"
    commands = []
    for index in range(options.processes):
        command, env = common.joining(options.command, coordinator, options.processes, index)
        env |= {"JAX_COORDINATOR_BIND_ADDRESS": coordinator} | _devices(options, index)
        commands.append(common.with_env(command, env | options.env))
    if options.dry_run:
        print(*(f"{shlex.join(command)} &" for command in commands), "wait", sep="\n")
        return 0
    each = f"{options.gpus} GPU" if options.gpus else f"{options.cpu_devices} CPU"
    common.say(f"starting {options.processes} x {each}")
    return _run_together(commands)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _devices(options: argparse.Namespace, index: int) -> dict[str, str]:
    if not options.gpus:
        return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(options.cpu_devices)}
    needed = options.processes * options.gpus
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(needed))))
    visible = [gpu for gpu in listed.split(",") if gpu]
    if len(visible) < needed:
        common.fail(f"{needed} GPUs are needed, and CUDA_VISIBLE_DEVICES lists {len(visible)}")
    own = visible[index * options.gpus : (index + 1) * options.gpus]
    # Naming the platform makes a missing GPU an error, where JAX would fall back to the CPU.
    return {"JAX_PLATFORMS": "cuda,cpu", "CUDA_VISIBLE_DEVICES": ",".join(own)}


def _run_together(commands: list[list[str]]) -> int:
    """Gives the exit code of the first process to fail, since later failures follow from it."""
    processes: list[subprocess.Popen[bytes]] = []

    def ask_to_save(_number: int, _frame: object) -> None:
        # Never SIGINT: a terminal has sent that to them already, and a second means "at once".
        for process in processes:
            process.terminate()

    signal.signal(signal.SIGINT, ask_to_save)
    signal.signal(signal.SIGTERM, ask_to_save)
    try:
        processes.extend(subprocess.Popen(command) for command in commands)
        failure, deadline = 0, float("inf")
        while time.monotonic() < deadline:
            codes = [process.poll() for process in processes]
            if not failure and (failure := next(filter(None, codes), 0)):
                deadline = time.monotonic() + _SECONDS_TO_FOLLOW
            if None not in codes:
                break
            time.sleep(0.02)
        return failure if failure >= 0 else 128 - failure
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    sys.exit(main())
