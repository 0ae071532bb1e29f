"""Cloud TPU VM slices as one queued resource, and the gcloud commands that act on them."""

import argparse
import json
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

import common
import restarts

_SOURCE = "pyproject.toml setup.py requirements.lock README.md tasks gin unifiedqa_v2"
_WORKER_SCRIPT = "tpu_worker.sh"
# The states that never lead to ACTIVE. Preempted slices are SUSPENDED.
_ENDED = ("ABSENT", "SUSPENDED", "FAILED")


class CommandFailed(Exception):
    pass


def back_off(failure: str, pauses: Iterator[float]) -> None:
    pause = next(pauses)
    common.say(f"{failure}; trying again in {pause:g} s")
    time.sleep(pause)


class Slices:
    """One queued resource. Each method is one step, as the commands that carry it out."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.name = options.name
        self.reached = False
        # Until Google has granted a request, its refusal may be due to a wrong flag.
        self.granted = False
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

    def state_unless_deleted(self) -> str:
        """Ends the launcher if the user has given the slices back, so that it orders no more."""
        if (state := self.state()) == "ABSENT":
            common.fail(f"{self.name} was deleted")
        return state

    def create(self) -> None:
        """Returns when the slices are there, replacing any that have ended."""
        pauses = restarts.pauses(self.options.poll_seconds)
        requested, before = False, None
        while (state := self.state()) != "ACTIVE":
            if state not in _ENDED:
                if state != before:
                    common.say(f"{self.name} is {state}")
                time.sleep(self.options.poll_seconds)
            elif not requested:
                if not (requested := self._replace(state)):
                    back_off(f"{self.name} could not be requested", pauses)
            elif self.options.dry_run:
                return
            else:
                self.granted |= state == "SUSPENDED"
                if state == "FAILED" and not self.granted:
                    common.fail(f"the request for {self.name} is FAILED: see gcloud's `describe`")
                if state != "ABSENT":
                    back_off(f"the request for {self.name} is {state}", pauses)
                self.state_unless_deleted()
                requested = False
            before = state
        self.granted = True

    def _replace(self, state: str) -> bool:
        """Whether a request was made. A call that fails may still act, so the state must decide."""
        try:
            if state != "ABSENT":
                self.delete()
        except CommandFailed:
            return False
        try:
            self._request()
        except CommandFailed:
            if not self.granted:
                raise
            return False
        return True

    def _request(self) -> None:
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
