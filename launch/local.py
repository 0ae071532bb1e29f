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
import restarts

# Once one process has failed the others cannot save. This is for their last messages.
_SECONDS_TO_FOLLOW = 5
_POLL_SECONDS = 0.02


def main() -> int:
    parser = common.make_parser(__doc__)
    parser.add_argument("--processes", type=common.positive, default=2, help="default: 2")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument("--gpus", type=common.positive, help="for each process")
    devices.add_argument("--cpu-devices", type=common.positive, help="for each (default: 1)")
    parser.add_argument("--port", type=common.positive, help="on loopback (default: a free one)")
    restarts.add_flags(parser, max_restarts=0)
    options = common.parse(parser)
    common.check_can_join(options.command, options.processes)

    commands = _commands(options)
    if options.dry_run:
        print(*(f"{shlex.join(command)} &" for command in commands), "wait", sep="\n")
        return 0
    each = f"{options.gpus} GPU" if options.gpus else f"{_cpu_devices(options)} CPU"
    common.say(f"starting {options.processes} x {each}")
    job, crashes = Job(), restarts.Crashes(options)
    while True:
        code = job.run(commands)
        if code in common.FINAL or job.stop_signal or not options.max_restarts:
            return code
        if code == common.PREEMPTED:
            common.say("preempted; starting again")
        elif (pause := crashes.pause_after(code)) is None:
            return code
        else:
            job.wait(pause)
        if job.stop_signal:
            return 128 + job.stop_signal
        # Another program may have taken the port meanwhile.
        commands = _commands(options)


def _commands(options: argparse.Namespace) -> list[list[str]]:
    coordinator = f"127.0.0.1:{options.port or _free_port()}"
    commands = []
    for index in range(options.processes):
        command, env = common.joining(options.command, coordinator, options.processes, index)
        # JAX would otherwise listen on every interface.
        env |= common.unless_exported({"JAX_COORDINATOR_BIND_ADDRESS": coordinator})
        commands.append(common.with_env(command, env | _devices(options, index) | options.env))
    return commands


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _cpu_devices(options: argparse.Namespace) -> str:
    return str(options.cpu_devices or os.environ.get("JAX_NUM_CPU_DEVICES") or 1)


def _devices(options: argparse.Namespace, index: int) -> dict[str, str]:
    if not options.gpus:
        return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": _cpu_devices(options)}
    needed = options.processes * options.gpus
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(needed))))
    visible = [gpu for gpu in listed.split(",") if gpu]
    if len(visible) < needed:
        common.fail(f"{needed} GPUs are needed, and CUDA_VISIBLE_DEVICES lists {len(visible)}")
    own = visible[index * options.gpus : (index + 1) * options.gpus]
    return common.requiring("cuda", options.env) | {"CUDA_VISIBLE_DEVICES": ",".join(own)}


class Job:
    """The processes of one attempt at a time. Ctrl-C or SIGTERM has them save, and ends the job."""

    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []
        self.stop_signal = 0
        signal.signal(signal.SIGINT, self._ask_to_save)
        signal.signal(signal.SIGTERM, self._ask_to_save)

    def run(self, commands: list[list[str]]) -> int:
        """Gives the exit code of the first process to fail, since later failures follow from it."""
        self.processes = []
        try:
            for command in commands:
                self.processes.append(subprocess.Popen(command))
                if self.stop_signal:
                    return 128 + self.stop_signal
            failure, deadline = 0, float("inf")
            while time.monotonic() < deadline:
                codes = [process.poll() for process in self.processes]
                if not failure and (failure := next(filter(None, codes), 0)):
                    deadline = time.monotonic() + _SECONDS_TO_FOLLOW
                if None not in codes:
                    break
                time.sleep(_POLL_SECONDS)
            return failure if failure >= 0 else 128 - failure
        finally:
            for process in self.processes:
                process.kill()
                process.wait()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.stop_signal:
            time.sleep(_POLL_SECONDS)

    def _ask_to_save(self, number: int, _frame: object) -> None:
        self.stop_signal = number
        # Never SIGINT: a terminal has sent that to them already, and a second means "at once".
        for process in self.processes:
            process.terminate()


if __name__ == "__main__":
    sys.exit(main())
