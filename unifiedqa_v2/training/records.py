"""What a run writes as it goes: `metrics.jsonl`, `evaluations.jsonl` and TensorBoard events."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

import tensorboardX
from etils import epath

from unifiedqa_v2.files import is_remote, write_whole
from unifiedqa_v2.model.formats.run import EVALUATIONS_FILE, METRICS_FILE

_SECONDS_BETWEEN_UPLOADS = 60


class Journal:
    """A JSON Lines file with a line per step, cut back to the step that a run resumes from."""

    def __init__(self, path: epath.Path, step: int) -> None:
        self.path = path
        # What follows the last line break was cut off by a kill.
        lines = path.read_text().split("\n")[:-1] if step and path.exists() else []
        self.entries = [entry for entry in map(json.loads, lines) if entry["step"] <= step]
        self._rewrite()

    def add(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        if not is_remote(self.path):
            with open(self.path, "a") as file:
                file.write(json.dumps(entry) + "\n")
        elif time.monotonic() - self._written > _SECONDS_BETWEEN_UPLOADS:
            self._rewrite()

    def flush(self) -> None:
        if is_remote(self.path):
            self._rewrite()
        else:
            with open(self.path, "a") as file:
                os.fsync(file)

    def _rewrite(self) -> None:
        """An object in a bucket cannot be appended to."""
        write_whole(self.path, "".join(json.dumps(e) + "\n" for e in self.entries).encode())
        self._written = time.monotonic()


class Records:
    def __init__(self, folder: epath.Path, step: int) -> None:
        self.metrics = Journal(folder / METRICS_FILE, step)
        self.evaluations = Journal(folder / EVALUATIONS_FILE, step)
        self.events = tensorboardX.SummaryWriter(
            str(folder / "tensorboard"), purge_step=step + 1 if step else 0
        )

    def add_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        self.metrics.add({"step": step, **metrics})
        self._add_events(step, "train", metrics)

    def add_evaluation(self, step: int, scores: Mapping[str, float]) -> None:
        self.evaluations.add({"step": step, "scores": scores})
        self._add_events(step, "validation", scores)

    def flush(self) -> None:
        """Called before each checkpoint, so that no line up to its step can go missing."""
        self.metrics.flush()
        self.evaluations.flush()
        self.events.flush()

    def close(self) -> None:
        self.events.close()

    def _add_events(self, step: int, group: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.events.add_scalar(f"{group}/{name}", value, step)
