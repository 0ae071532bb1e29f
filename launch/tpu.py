#!/usr/bin/env python3
"""Runs a command on every worker of Cloud TPU VM slices, and restarts it after preemption.

  run      create and install as needed, start the command, and see it through to its end
  create   request the slices, and wait for them
  install  put this checkout on every worker
  logs     follow the output of every worker
  stop     have the command save and exit
  delete   give the slices back

Example: launch/tpu.py run v2 --zone us-east5-b --accelerator v6e-64 --spot -- uqa train ...
"""

import argparse
import contextlib
import hashlib
import re
import shlex
import sys
import time

import common
import restarts
from tpu_slices import CommandFailed, Slices, back_off

_RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
_MOST_MISSED_POLLS = 10
_MOST_TRIES_TO_START = 5


def run(slices: Slices) -> int:
    options, crashes, has_run = slices.options, restarts.Crashes(slices.options), False
    slices.pack()
    while True:
        slices.create()
        try:
            if not _start_patiently(slices, has_run):
                return common.STOPPED
            has_run = True
            code = _watch(slices)
            if code not in (0, common.STOPPED):
                # The other workers cannot save without the one that failed. If the slices are
                # gone, there is nothing to end.
                with contextlib.suppress(CommandFailed):
                    slices.on_workers("abort")
        except CommandFailed as error:
            common.say(str(error))
            code = 1
        if options.dry_run:
            print("# The last two repeat until the command ends. After a failure:")
            slices.on_workers("abort")
            print("# After a preemption:")
            slices.delete()
            print("# To restart, all again from the first `list`.")
            return 0
        if code in common.FINAL:
            return code
        # A preemption looks like a crash until Google's state catches up.
        time.sleep(options.poll_seconds)
        if slices.state_unless_deleted() != "ACTIVE" or code == common.PREEMPTED:
            common.say("preempted; starting again")
        # An installation that has never worked will not be mended by restarts.
        elif not has_run or (pause := crashes.pause_after(code)) is None:
            return code
        else:
            time.sleep(pause)
            slices.state_unless_deleted()


def _start_patiently(slices: Slices, restarting: bool) -> bool:
    pauses = restarts.pauses(slices.options.poll_seconds)
    for _ in range(_MOST_TRIES_TO_START - 1):
        try:
            return _start(slices, restarting)
        except CommandFailed as error:
            if slices.state() != "ACTIVE":
                raise
            back_off(str(error), pauses)
    return _start(slices, restarting)


def _start(slices: Slices, restarting: bool) -> bool:
    """Starts the command, unless it runs already. False if `stop` came between two attempts."""
    command, env = common.joining(slices.options.command)
    env |= common.CLUSTER_ENV | common.requiring("tpu", slices.options.env)
    command = common.with_env(command, env | slices.options.env)
    job = hashlib.sha256(shlex.join(command).encode()).hexdigest()[:12]
    slices.upload()
    statuses = slices.statuses()
    if restarting and ["stopped"] in statuses:
        return False
    running = [status[1] for status in statuses if status[0] == "running"]
    if set(running) - {job}:
        common.fail(f"{slices.name} is running another command: `stop` it first")
    if running and len(running) == len(statuses):
        common.say("the command is running already; watching it")
        return True
    if running:
        slices.on_workers("abort")
    slices.install()
    slices.on_workers("start", job, *command)
    return True


def _watch(slices: Slices) -> int:
    missed = 0
    while missed < _MOST_MISSED_POLLS:
        missed += 1
        with contextlib.suppress(CommandFailed):
            if slices.state() != "ACTIVE" and not slices.options.dry_run:
                return common.PREEMPTED
            if (code := _outcome(slices.statuses())) is not None:
                return code
            missed = 0
        time.sleep(slices.options.poll_seconds)
    raise CommandFailed("the workers cannot be reached")


def _outcome(statuses: list[list[str]]) -> int | None:
    """The exit code of the whole job: that of the first worker to fail. None while it runs."""
    states = {status[0] for status in statuses}
    if "stopped" in states:
        return common.STOPPED
    exits = sorted((int(status[2]), int(status[1])) for status in statuses if status[0] == "exited")
    if failure := next((code for _, code in exits if code), None):
        return failure
    if "idle" in states:  # It was rebooted.
        return 1
    return None if "running" in states else 0


def _options() -> argparse.Namespace:
    parser = common.make_parser(__doc__)
    parser.add_argument("action", choices=["run", "create", "install", "logs", "stop", "delete"])
    parser.add_argument("name", type=common.resource_name)
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project", help="default: gcloud's")
    parser.add_argument("--accelerator", help="such as v4-64, v5litepod-64, v5p-128 or v6e-64")
    parser.add_argument("--slices", type=common.positive, default=1, help="default: 1")
    parser.add_argument("--spot", action="store_true", help="cheaper, and can be preempted")
    parser.add_argument("--runtime", help="default: Google's choice for the accelerator")
    parser.add_argument(
        "--create-flag", action="append", default=[], metavar="FLAG", help="for gcloud; repeatable"
    )
    parser.add_argument("--setup", default="", metavar="SHELL", help="runs after each install")
    parser.add_argument("--poll-seconds", type=float, default=60, help="default: 60")
    restarts.add_flags(parser)
    options = common.parse(parser)
    if options.action in ("run", "create"):
        if not options.accelerator:
            parser.error(f"{options.action} needs --accelerator")
        if re.match(r"(tpu|v)([7-9]|\d\d)", options.accelerator.lower()):
            parser.error(
                f"tpu.py cannot reach {options.accelerator}: the Cloud TPU API ends at v6e. "
                "For TPU7x and later, see docs/launching.md"
            )
        options.runtime = options.runtime or _RUNTIMES.get(options.accelerator.partition("-")[0])
        if not options.runtime:
            parser.error(f"give --runtime, which is known only for {', '.join(_RUNTIMES)}")
    return options


def main() -> int:
    options = _options()
    slices = Slices(options)
    if options.action == "run":
        try:
            return run(slices)
        finally:
            if not options.dry_run:
                common.say(f"if {slices.name} exists, it is billed until you `delete` it")
    if options.action == "create":
        slices.create()
    elif options.action == "install":
        slices.pack()
        slices.upload()
        slices.install()
    elif options.action == "delete":
        slices.delete()
    else:
        slices.on_workers(options.action)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandFailed as error:
        common.say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(common.STOPPED)
