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
import json
import shlex
import sys
import time
from pathlib import Path

import common

_RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
_SOURCE = "pyproject.toml setup.py requirements.lock README.md tasks gin unifiedqa_v2"
_WORKER_SCRIPT = "tpu_worker.sh"
_MOST_MISSED_POLLS = 10


class CommandFailed(Exception):
    pass


class Slices:
    """One queued resource. Each method is one step, as the commands that carry it out."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.name = options.name
        self.reached = False
        self.archive = Path.home() / ".cache" / "unifiedqa_v2" / f"{self.name}.tar.gz"

    def state(self) -> str:
        """Google's name for the state, or ABSENT if there are none or someone is deleting them."""
        for resource in json.loads(self._list() or "[]"):
            if resource["name"].endswith(f"/{self.name}"):
                state = resource["state"]
                by_user = state.get("stateInitiator") == "USER"
                if not (by_user and state["state"] in ("SUSPENDING", "SUSPENDED", "DELETING")):
                    return state["state"]
        return "ABSENT"

    def request(self) -> None:
        options = self.options
        nodes = [f"--node-id={self.name}"]
        if options.slices > 1:
            nodes = [f"--node-count={options.slices}", f"--node-prefix={self.name}"]
        kind = [f"--accelerator-type={options.accelerator}", f"--runtime-version={options.runtime}"]
        flags = [*nodes, *kind, *(["--spot"] if options.spot else []), *options.create_flag]
        self._gcloud("queued-resources", "create", self.name, *flags)

    def delete(self) -> None:
        self._gcloud("queued-resources", "delete", self.name, "--force")

    def pack(self) -> None:
        self._execute(["mkdir", "-p", str(self.archive.parent)])
        tar = ["tar", "-czf", str(self.archive), "--exclude=__pycache__"]
        self._execute([*tar, "-C", str(common.HERE.parent), *_SOURCE.split()])

    def upload(self) -> None:
        count = self.options.slices
        files = [str(self.archive), str(common.HERE / _WORKER_SCRIPT)]
        for node in [f"{self.name}-{i}" for i in range(count)] if count > 1 else [self.name]:
            self._gcloud("tpu-vm", "scp", *files, f"{node}:", "--worker=all")

    def install(self) -> None:
        self.on_workers("install", self.archive.name, self.options.setup)

    def statuses(self) -> list[list[str]]:
        lines = map(str.split, self.on_workers("status", capture=True).splitlines())
        statuses = [words[1:] for words in lines if words[:1] == ["uqa-worker"]]
        if not (statuses or self.options.dry_run):
            raise CommandFailed("no worker answered")
        return statuses

    def on_workers(self, *words: str, capture: bool = False) -> str:
        everywhere = ["--node=all", "--worker=all", "--batch-size=all"]
        command = f"--command={shlex.join(['bash', _WORKER_SCRIPT, *words])}"
        return self._gcloud(
            "queued-resources", "ssh", self.name, *everywhere, command, capture=capture
        )

    def _list(self) -> str:
        """Unlike `describe`, tells a missing resource from a failure to ask."""
        while True:
            try:
                listed = self._gcloud("queued-resources", "list", "--format=json", capture=True)
            except CommandFailed:
                # Wrong flags show at once. Later it is an outage, which a long run must outlast.
                if not self.reached:
                    raise
                time.sleep(self.options.poll_seconds)
            else:
                self.reached = True
                return listed

    def _gcloud(self, *words: str, capture: bool = False) -> str:
        options = self.options
        place = [f"--zone={options.zone}"]
        place += [f"--project={options.project}"] if options.project else []
        return self._execute(["gcloud", "compute", "tpus", *words, *place, "--quiet"], capture)

    def _execute(self, command: list[str], capture: bool = False) -> str:
        result = common.execute(command, self.options.dry_run, capture=capture)
        if result.returncode:
            raise CommandFailed(f"`{' '.join(command[:5])}` exited with {result.returncode}")
        return result.stdout


def create(slices: Slices) -> None:
    """Returns when the slices are there. Preempted ones never come back, so they are replaced."""
    requested, before = False, None
    while (state := slices.state()) != "ACTIVE":
        if state in ("ABSENT", "SUSPENDED", "FAILED"):
            if requested and slices.options.dry_run:
                return
            if requested and state != "SUSPENDED":
                common.fail(f"the request for {slices.name} is {state}: see gcloud's `describe`")
            if state != "ABSENT":
                slices.delete()
            slices.request()
            requested = True
            continue
        if state != before:
            common.say(f"{slices.name} is {state}")
        before = state
        time.sleep(slices.options.poll_seconds)


def run(slices: Slices) -> int:
    options, crashes = slices.options, 0
    slices.pack()
    while True:
        create(slices)
        try:
            _start(slices)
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
        state = slices.state()
        if state == "ABSENT":
            common.fail(f"{slices.name} was deleted")
        if state != "ACTIVE" or code == common.PREEMPTED:
            common.say("preempted; starting again")
        elif (crashes := crashes + 1) <= options.max_restarts:
            common.say(f"exit code {code}; restart {crashes} of {options.max_restarts}")
        else:
            return code


def _start(slices: Slices) -> None:
    """Starts the command, unless every worker is running it already."""
    command, env = common.joining(slices.options.command)
    command = common.with_env(command, env | slices.options.env)
    job = hashlib.sha256(shlex.join(command).encode()).hexdigest()[:12]
    slices.upload()
    statuses = slices.statuses()
    running = [status[1] for status in statuses if status[0] == "running"]
    if set(running) - {job}:
        common.fail(f"{slices.name} is running another command: `stop` it first")
    if running and len(running) == len(statuses):
        common.say("the command is running already; watching it")
        return
    if running:
        slices.on_workers("abort")
    slices.install()
    slices.on_workers("start", job, *command)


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
    common.add_max_restarts(parser)
    options = common.parse(parser)
    if options.action in ("run", "create"):
        if not options.accelerator:
            parser.error(f"{options.action} needs --accelerator")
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
        create(slices)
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
