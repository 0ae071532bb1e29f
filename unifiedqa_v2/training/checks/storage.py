"""Whether every host can use the run folder's storage, and how long a checkpoint takes."""

import contextlib
import math
import os
import shutil
import time
import uuid
from collections.abc import Callable
from typing import Any

import jax

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.runtime import hosts
from unifiedqa_v2.storage import files, outputs, scratch
from unifiedqa_v2.storage.retries import retrying
from unifiedqa_v2.storage.run_folder import MANIFEST, NEWEST_KEPT, OWN_FILES, RunFolder
from unifiedqa_v2.training.checks.agreement import Agreement
from unifiedqa_v2.training.checks.report import Finding, size
from unifiedqa_v2.training.job import Job, Schedule, State
from unifiedqa_v2.training.progress import Progress
from unifiedqa_v2.training.saving import Saver, is_finite


def share_folder(run: RunFolder, agreement: Agreement, stack: contextlib.ExitStack) -> None:
    """Claims the scratch folder until `stack` closes. Each host writes there, and sees the rest."""
    agreement.alone(lambda: outputs.check_manifest(run.path, MANIFEST, OWN_FILES))
    agreement.alone(lambda: hosts.is_lead() and stack.enter_context(scratch.claim(run)))
    folder, own = scratch.scratch_in(run).path, uuid.uuid4().hex
    names = [*agreement.gather(own).values()]

    def read() -> None:
        if missing := {*names} - {*files.names_in(folder)}:
            raise FileNotFoundError(f"the files of {len(missing)} other hosts do not show")
        other = names[names.index(own) - 1]
        if files.read_bytes(folder / other) != other.encode():
            raise UserError(f"a file in {run} does not read as it was written")

    _patiently(lambda: files.write_whole(folder / own, own.encode()), run, agreement)
    _patiently(read, run, agreement)


def _patiently(action: Callable[[], object], run: RunFolder, agreement: Agreement) -> None:
    """A network disk can take a while to show another host's new files."""
    failure = f"not every host sees the same {run}, so use a shared disk or a bucket"
    agreement.alone(
        lambda: retrying(action, failure, lambda error: isinstance(error, FileNotFoundError))
    )


def check_room(schedule: Schedule, job: Job) -> None:
    """For all the checkpoints that the run will hold at once, besides those that it has."""
    run, steps = schedule.run, job.steps
    if files.is_remote(run.path):
        return
    kept = {step for step in schedule.kept_steps if step < steps}
    others = math.ceil(steps / schedule.save_period)
    # The best is kept, and the oldest goes only once a new one is whole.
    most = len(kept) + bool(job.held_out) + min(NEWEST_KEPT + 1, others)
    count = max(1, most - len(run.saved_steps()))
    each = _bytes(job.abstract_state)
    check_free(run.path, count * each, f"checkpoints of {count} x {size(each)}")


def check_free(folder: str | os.PathLike[str], needed: int, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise UserError(f"{folder} has {size(free)} free, too little for {what}")


def save_and_restore(run: RunFolder, state: State, agreement: Agreement) -> Finding:
    """As a run does it. Deletes the state, since the devices may have no room for two."""
    saver = Saver(scratch.scratch_in(run), ())

    def check_written() -> None:
        if saver.own_failure:
            raise UserError(f"a checkpoint cannot be written to {run}: {saver.own_failure}")

    is_finite(state)  # Compiles the checksums, which only a run's first save waits for.
    began = time.perf_counter()
    saver.save(state, Progress(step=1), lambda: None, wait=False)
    copied = time.perf_counter()
    saver.advance(wait=True)
    written = time.perf_counter()
    agreement.alone(check_written)
    _patiently(lambda: saver.run.progress(1), run, agreement)

    abstract, reading = jax.tree.map(_deleted, state), time.perf_counter()
    # Restoring compares every array with its checksum.
    if not saver.restore(abstract):
        raise UserError(f"a checkpoint that was written to {run} does not show there")
    figures = {
        "bytes": _bytes(abstract),
        "pause_seconds": copied - began,
        "write_seconds": written - began,
        "read_seconds": time.perf_counter() - reading,
    }
    text = (
        "{size} written in {write_seconds:.1f} s, of which training waits {pause_seconds:.1f} s, "
        "and read back intact in {read_seconds:.1f} s"
    )
    return Finding(text.format(size=size(figures["bytes"]), **figures), figures)


def _deleted(array: jax.Array) -> jax.ShapeDtypeStruct:
    abstract = jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)
    array.delete()
    return abstract


def _bytes(arrays: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(arrays))
