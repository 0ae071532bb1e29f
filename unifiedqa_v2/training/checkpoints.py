"""Asynchronous, atomic checkpoints through Orbax, with checksums and a fall-back past damage."""

import contextlib
import dataclasses
import logging
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.experimental import multihost_utils
from orbax.checkpoint import checkpoint_managers as policies

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.files import absolute, move
from unifiedqa_v2.model.devices import is_lead_process
from unifiedqa_v2.model.formats.run import CHECKPOINTS, checksum
from unifiedqa_v2.training.job import State

# The one before the newest is there in case the newest gets damaged.
_NEWEST_KEPT = 2

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Progress:
    """All that a run needs to go on, besides its weights and optimiser."""

    step: int = 0
    position: Sequence[int] = ()
    # Since the last line of metrics, so that a resumed run writes the same next line.
    summed_loss: float = 0.0
    loss_terms: int = 0


class Checkpoints:
    def __init__(self, run: epath.Path, kept_steps: Sequence[int]) -> None:
        self.folder = absolute(run) / CHECKPOINTS
        kept = [policies.LatestN(_NEWEST_KEPT), policies.CustomSteps(list(kept_steps))]
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(kept), cleanup_tmp_directories=True
        )
        self.manager = ocp.CheckpointManager(self.folder, options=options)

    def save(self, state: State, progress: Progress) -> None:
        """Returns once the state is copied off the devices. Writing goes on in the background."""
        described = dataclasses.asdict(progress) | {"checksums": _checksums(state)}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state._asdict()), progress=ocp.args.JsonSave(described)
        )
        self.wait()
        with self._naming_failure():
            self.manager.save(progress.step, args=items, force=True)

    def wait(self) -> None:
        with self._naming_failure():
            self.manager.wait_until_finished()

    def restore(self, abstract: State) -> tuple[State, Progress] | None:
        """The newest checkpoint that is whole. Damaged ones are set aside, never deleted."""
        steps = sorted(self.manager.all_steps(), reverse=True)
        for count, step in enumerate(steps):
            if restored := self._read(step, abstract):
                self._set_aside(steps[:count])
                return restored
        if steps:
            raise UserError(f"every checkpoint in {self.folder} is damaged")
        return None

    def _read(self, step: int, abstract: State) -> tuple[State, Progress] | None:
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(abstract._asdict()), progress=ocp.args.JsonRestore()
        )
        try:
            restored = self.manager.restore(step, args=items)
            state, described = State(**restored.state), dict(restored.progress)
            if described.pop("checksums") != _checksums(state):
                raise ValueError("its arrays do not match their checksums")
        except (MemoryError, jax.errors.JaxRuntimeError):
            raise
        # Damage shows as whatever error the reader that meets it raises.
        except Exception as error:
            _log.warning("Checkpoint %s is damaged: %s", self.folder / str(step), _cause(error))
            return None
        return state, Progress(**described)

    def _set_aside(self, steps: Sequence[int]) -> None:
        if not steps:
            return
        if is_lead_process():
            for step in steps:
                aside = self.folder.parent / "damaged" / f"{step}-at-{int(time.time())}"
                move(self.folder / str(step), aside)
                _log.warning("Moved it to %s, and using an earlier one", aside)
        multihost_utils.sync_global_devices("damaged checkpoints set aside")
        self.manager.reload()

    @contextlib.contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            raise OSError(
                f"a checkpoint could not be written to {self.folder}, and those before it are "
                f"intact: {_cause(error)}"
            ) from None


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    # TensorStore follows its message with the whole of its specification.
    return re.split(r"\n| \[(?:source locations|tensorstore_spec)", str(error))[0]


@jax.jit
def _device_checksums(state: dict[str, Any]) -> dict[str, Any]:
    return jax.tree.map(checksum, state)


def _checksums(state: State) -> dict[str, Any]:
    return jax.tree.map(int, jax.device_get(_device_checksums(state._asdict())))
