"""Checkpoints that appear whole or not at all, and a fall-back past damaged ones.

Orbax reads and writes the arrays. Its CheckpointManager is not used: it deletes a checkpoint
whose mark of completion it fails to read, and when one host fails the others wait for it.

A save has two stages, both in the background. Every process writes its shards. Once all have,
the lead merges them and marks the checkpoint complete.
"""

import asyncio
import concurrent.futures
import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from unifiedqa_v2.errors import Damage, Outage
from unifiedqa_v2.model.sharding import is_on_one_cpu
from unifiedqa_v2.runtime import hosts, watchdog
from unifiedqa_v2.storage.damage import check_reachable, reading
from unifiedqa_v2.storage.retries import cause_of, pauses
from unifiedqa_v2.storage.run_folder import STATE, RunFolder, checksum
from unifiedqa_v2.training import standings
from unifiedqa_v2.training.job import State
from unifiedqa_v2.training.progress import Progress

_log = logging.getLogger(__name__)


class Saver:
    """Every process makes the same calls, and gets the same results or the same error."""

    def __init__(
        self, run: RunFolder, kept_steps: Collection[int], fall_back: bool = False
    ) -> None:
        self.run = run
        self.kept_steps = kept_steps
        self._fall_back = fall_back
        # Why the last save failed, if it did: in any process, and in this one.
        self.failure = self.own_failure = ""
        self._writer = _tree_handler()
        self._stage: concurrent.futures.Future[None] | None = None
        self._later_stages: list[Callable[[], None]] = []

    def restore(self, abstract: State) -> tuple[State, Progress] | None:
        """The newest checkpoint that is whole. Damaged ones are set aside, never deleted."""
        steps, restored = hosts.together(self.run.trained_steps), None
        if not hosts.all_equal(steps):
            raise Outage(f"the processes do not all see the same checkpoints in {self.run}")
        damaged: list[int] = []
        for step in reversed(steps):
            watchdog.report(f"reading checkpoint {step}")
            if restored := self._read_twice(step, abstract):
                break
            damaged.append(step)
        if damaged and not restored:
            raise Damage(f"every checkpoint in {self.run} is damaged")
        hosts.lead_does(lambda: self.run.set_aside(damaged))
        if damaged:
            _log.warning("Moved what is damaged to %s", self.run.path / "damaged")
        if restored and (progress := restored[1]).standings:
            saved = hosts.together(self.run.saved_steps)
            progress.standings = standings.without_lost(progress.standings, saved)
            # The last process may have been killed before it got to this.
            hosts.lead_does(lambda: self._name_the_best(progress.standings))
        return restored

    def save(
        self, state: State, progress: Progress, flush_records: Callable[[], None], *, wait: bool
    ) -> None:
        """Without `wait`, returns once the state is copied off the devices.

        Only a state that is still at hand can be written again. So a save that fails in the
        background is made up for by the next, which waits and retries.
        """
        self.advance(wait=True)
        watchdog.report(f"saving step {progress.step}")
        described = dataclasses.asdict(progress) | {"checksums": _checksums(state)}
        wait, remaining = wait or bool(self.failure), pauses()
        while True:
            self._stage = self._start_writing(state, progress.step)
            self._later_stages = [lambda: self._commit(described, flush_records)]
            self.failure = ""
            if wait:
                self.advance(wait=True)
            if not self.failure:
                return
            pause = next(remaining, None)
            if hosts.lead_says(pause is None):
                raise Outage(
                    f"a checkpoint could not be written to {self.run}, and those before it "
                    f"are intact: {self.failure}"
                )
            time.sleep(pause or 0)

    def advance(self, *, wait: bool = False) -> None:
        """Takes the save in progress as far as all processes are ready to, or to its end."""
        while self._stage and (wait or hosts.gather(self._stage.done()).all()):
            error, self._stage = self._stage.exception(), None
            self.own_failure = cause_of(error) if error else ""
            self.failure = max(hosts.gather_text(self.own_failure))
            if self.failure:
                _log.warning("Saving a checkpoint failed: %s", self.failure)
            elif self._later_stages:
                self._stage = _in_background(self._later_stages.pop())

    def _start_writing(self, state: State, step: int) -> concurrent.futures.Future[None]:
        target, arguments = self.run.draft(step) / STATE, ocp.args.PyTreeSave(state._asdict())
        try:
            target.mkdir(parents=True, exist_ok=True)
            writes = asyncio.run(self._writer.async_save(target, args=arguments)) or []
        # The other processes must hear of it, whatever it is.
        except Exception as error:
            failed = concurrent.futures.Future[None]()
            failed.set_exception(error)
            return failed
        return _in_background(lambda: [write.result() for write in writes])

    def _commit(self, described: dict[str, Any], flush_records: Callable[[], None]) -> None:
        if not hosts.is_lead():
            return
        self._writer.finalize(self.run.draft(described["step"]) / STATE)
        flush_records()
        self.run.complete(described["step"], described)
        try:
            self._name_the_best(described["standings"])
            self.run.remove_old(self.kept_steps)
        except Exception as error:
            _log.warning("Old checkpoints stay in %s for now: %s", self.run, cause_of(error))

    def _name_the_best(self, so_far: Sequence[standings.Standing]) -> None:
        if so_far:
            self.run.name_best(standings.to_name(so_far, self.run.saved_steps(), self._fall_back))

    def _read_twice(self, step: int, abstract: State) -> tuple[State, Progress] | None:
        """Damage shows both times. A fault on the way from the storage does not."""
        for _ in range(2):
            try:
                return self._read(step, abstract)
            except Damage as damage:
                message = str(damage)
        _log.warning("Checkpoint %s", message)
        return None

    def _read(self, step: int, abstract: State) -> tuple[State, Progress]:
        checkpoint, reader, shapes = self.run.checkpoint(step), _tree_handler(), abstract._asdict()
        arguments = ocp.args.PyTreeRestore(
            shapes, restore_args=ocp.checkpoint_utils.construct_restore_args(shapes)
        )

        def read() -> tuple[State, Progress, Any]:
            check_reachable(checkpoint)
            described = self.run.progress(step)
            checksums = described.pop("checksums")
            arrays = reader.restore(checkpoint / STATE, args=arguments)
            return State(**arrays), Progress(**described), checksums

        state, progress, checksums = hosts.together(lambda: reading(checkpoint, read))
        if not hosts.gather(checksums == _checksums(state)).all():
            raise Damage(f"{checkpoint} is damaged: its arrays do not match their checksums")
        if not is_finite(state):
            raise Damage(f"{checkpoint} is damaged: its weights are not finite")
        return state, progress


class _Arrays(ocp.type_handlers.ArrayHandler):
    """Keeps what it has read, so that one failed request does not cost the whole download."""

    def __init__(self) -> None:
        # By default Orbax keeps a record of shards, for which each host waits on the lead.
        super().__init__(array_metadata_store=None)
        self._arrays: dict[str, jax.Array] = {}

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[jax.Array]:
        async def read(info: Any, arguments: ocp.RestoreArgs) -> None:
            if info.name not in self._arrays:
                [self._arrays[info.name]] = await super(_Arrays, self).deserialize(
                    [info], [arguments]
                )

        # Orbax would abandon the other reads at the first error, each with a traceback.
        errors = await asyncio.gather(*map(read, infos, args, strict=True), return_exceptions=True)
        if error := next(filter(None, errors), None):
            raise error
        return [self._arrays[info.name] for info in infos]


def _tree_handler() -> ocp.PyTreeCheckpointHandler:
    registry = ocp.type_handlers.create_type_handler_registry((jax.Array, _Arrays()))
    return ocp.PyTreeCheckpointHandler(type_handler_registry=registry)


def is_finite(state: State) -> bool:
    """Of the weights alone: an optimiser may use infinity for "no best loss yet"."""
    return bool(_summarise(state._asdict())[1])


def _checksums(state: State) -> dict[str, Any]:
    return jax.tree.map(int, jax.device_get(_summarise(state._asdict())[0]))


def _summarise(state: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    if all(map(is_on_one_cpu, jax.tree.leaves(state))):
        # NumPy reads the arrays in place, in a tenth of the time that compiling takes.
        return _summarise_with(np, jax.tree.map(np.asarray, state))
    return jax.jit(_summarise_with, static_argnums=0)(jnp, state)


def _summarise_with(library: ModuleType, state: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    finite = [library.isfinite(weight).all() for weight in state["weights"].values()]
    return jax.tree.map(checksum, state), library.stack(finite).all()


def _in_background(work: Callable[[], object]) -> concurrent.futures.Future[None]:
    """On a daemon thread: an executor's would keep a failed process from exiting."""
    future = concurrent.futures.Future[None]()

    def run() -> None:
        try:
            work()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    return future
