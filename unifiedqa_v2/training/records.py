"""What a run writes as it goes: `metrics.jsonl`, `evaluations.jsonl` and TensorBoard events.

Each file has a thread of its own, so no failure or delay in writing one reaches the run.
"""

import functools
import json
import logging
import os
import struct
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from unifiedqa_v2.storage.files import is_remote, write_whole
from unifiedqa_v2.storage.retries import cause_of
from unifiedqa_v2.storage.run_folder import EVALUATIONS_FILE, METRICS_FILE, TENSORBOARD, RunFolder
from unifiedqa_v2.training.job import Evaluation

_SECONDS_BETWEEN_UPLOADS = 60
# Short enough to leave a preempted machine the time to finish its checkpoint.
_SECONDS_TO_FLUSH = 10

_log = logging.getLogger(__name__)


class Records:
    def __init__(self, run: RunFolder, step: int) -> None:
        """Cuts the records back to the step that the run resumes from."""
        self._metrics, self._evaluations = (
            _GrowingFile(run.path / name, functools.partial(_lines_up_to, step, run, name))
            for name in (METRICS_FILE, EVALUATIONS_FILE)
        )
        name = f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
        self._events = _GrowingFile(run.path / TENSORBOARD / name, lambda: _first_events(step))
        self._files = (self._metrics, self._evaluations, self._events)

    def add_metrics(
        self, step: int, metrics: Mapping[str, float], held_out: Evaluation | None = None
    ) -> None:
        losses = held_out.losses if held_out else {}
        validation = {f"validation_loss/{task}": loss for task, loss in losses.items()}
        self._metrics.add(_line({"step": step, **metrics, **validation}))
        self._add_events(step, "train", metrics)

    def add_evaluation(self, step: int, evaluation: Evaluation) -> None:
        scores, losses, _ = evaluation
        self._evaluations.add(_line({"step": step, "scores": scores, "losses": losses}))
        self._add_events(step, "validation", scores)
        self._add_events(step, "validation_loss", losses)

    def evaluations(self) -> list[dict[str, Any]]:
        return [*map(json.loads, self._evaluations.content().splitlines())]

    def flush(self) -> None:
        """Called before a checkpoint is complete, so that no line up to its step goes missing."""
        deadline = time.monotonic() + _SECONDS_TO_FLUSH
        for written in [file.flush() for file in self._files]:
            written.wait(deadline - time.monotonic())

    def close(self) -> None:
        self.flush()
        for file in self._files:
            file.close()

    def _add_events(self, step: int, group: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._events.add(_event(step=step, summary=summary.scalar(f"{group}/{name}", value)))


class _GrowingFile:
    """Keeps its content in memory, so a write that works makes up for all that failed before."""

    def __init__(self, path: epath.Path, read_beginning: Callable[[], bytes]) -> None:
        self._path, self._read_beginning = path, read_beginning
        self._beginning: bytes | None = None
        self._added: list[bytes] = []
        # How many of those are in the file. None: it must be written afresh.
        self._written: int | None = None
        self._waiting: list[threading.Event] = []
        self._closed = False
        self._due = threading.Event()
        self._due.set()
        threading.Thread(target=self._keep_writing, daemon=True).start()

    def add(self, record: bytes) -> None:
        self._added.append(record)
        if not is_remote(self._path):
            self._due.set()

    def content(self, records: int | None = None) -> bytes:
        return b"".join([self._beginning or b"", *self._added[:records]])

    def flush(self) -> threading.Event:
        """Gives an event that is set once a write of all that is here now has been tried."""
        self._waiting.append(tried := threading.Event())
        self._due.set()
        return tried

    def close(self) -> None:
        self._closed = True
        self._due.set()

    def _keep_writing(self) -> None:
        failing = False
        while True:
            self._due.wait(_SECONDS_BETWEEN_UPLOADS)
            self._due.clear()
            if self._closed:
                return
            waiting = [self._waiting.pop() for _ in range(len(self._waiting))]
            try:
                self._write()
                failing = False
            except Exception as error:
                if not failing:
                    message = "%s cannot be written, and training goes on: %s"
                    _log.warning(message, self._path, cause_of(error))
                failing, self._written = True, None
            for tried in waiting:
                tried.set()

    def _write(self) -> None:
        if self._beginning is None:
            self._beginning = self._read_beginning()
        if (count := len(self._added)) == self._written:
            return
        # An object in a bucket cannot be appended to.
        if is_remote(self._path):
            write_whole(self._path, self.content(count))
        elif self._written is None:
            self._path.parent.mkdir(exist_ok=True)
            write_whole(self._path, self.content(count))
        else:
            with open(self._path, "ab") as file:
                file.writelines(self._added[self._written : count])
                file.flush()
                os.fsync(file)
        self._written = count


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _lines_up_to(step: int, run: RunFolder, name: str) -> bytes:
    return b"".join(_line(x) for x in run.records(name) if x["step"] <= step) if step else b""


def _first_events(step: int) -> bytes:
    """TensorBoard drops what earlier files hold from a session's first step on."""
    start = _event(step=step + 1 if step else 0, session_log=SessionLog(status=SessionLog.START))
    return _event(file_version="brain.Event:2") + start


def _event(**fields: Any) -> bytes:
    """As a TFRecord: the length and the data, each followed by its checksum."""
    data = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
