"""A JAX profile of the steps in `PROFILE_STEPS`, from every host, put where TensorBoard looks.

JAX writes it to a temporary folder, since it could reach a bucket only through TensorFlow.
"""

import contextlib
import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from unifiedqa_v2.storage.files import is_remote, write_whole
from unifiedqa_v2.storage.retries import cause_of
from unifiedqa_v2.storage.run_folder import TENSORBOARD, RunFolder

_SECONDS_TO_FINISH = 60

_log = logging.getLogger(__name__)


class Profile:
    """No failure of it stops the run."""

    def __init__(self, run: RunFolder, first_and_last: Sequence[int]) -> None:
        self._folder = run.path / TENSORBOARD / "plugins" / "profile"
        first, last = first_and_last or (0, -1)
        self._steps = range(first, last + 1)
        # The first step of the capture in progress. A run may resume among the chosen steps.
        self._first = self._last = 0
        self._draft: tempfile.TemporaryDirectory[str] | None = None
        self._upload: threading.Thread | None = None

    def has_edge_after(self, step: int) -> bool:
        """There the devices must finish their work, so that it holds whole steps and no others."""
        return (step in self._steps) != (step + 1 in self._steps)

    def before_step(self, step: int) -> None:
        if step not in self._steps:
            return
        self._last = step
        if not self._first:
            self._first = step
            with _warning_of_failure():
                draft, options = tempfile.TemporaryDirectory(), jax.profiler.ProfileOptions()
                # Tracing every Python call would slow the very steps that are measured.
                options.python_tracer_level = 0
                jax.profiler.start_trace(draft.name, profiler_options=options)
                self._draft = draft

    def stop(self) -> None:
        draft, self._draft = self._draft, None
        if draft:
            with _warning_of_failure():
                jax.profiler.stop_trace()
                self._upload = threading.Thread(target=self._copy, args=(draft,), daemon=True)
                self._upload.start()

    def close(self) -> None:
        self.stop()
        if self._upload:
            self._upload.join(_SECONDS_TO_FINISH)
            if self._upload.is_alive():
                _log.warning("Gave up waiting for the profile to reach %s", self._folder)

    def _copy(self, draft: tempfile.TemporaryDirectory[str]) -> None:
        folder = self._folder / f"steps-{self._first}-{self._last}"
        with _warning_of_failure(), draft:
            if not is_remote(folder):
                folder.mkdir(parents=True, exist_ok=True)
            for file in Path(draft.name).glob("plugins/profile/*/*"):
                # JAX names it after the host, on which there may be several processes.
                write_whole(folder / f"{jax.process_index()}-{file.name}", file.read_bytes())
            _log.info("Saved a profile in %s", folder)


@contextlib.contextmanager
def _warning_of_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning("The profile cannot be written, and training goes on: %s", cause_of(error))
