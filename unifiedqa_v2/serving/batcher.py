"""Gathers the questions of many requests into batches, so that short ones need not wait long."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Iterable, Sequence

from unifiedqa_v2.answering.answers import Answer
from unifiedqa_v2.answering.readings import Reading
from unifiedqa_v2.inference.backend import BatchLimits

# All that the model reads for one question.
Planned = Sequence[Reading]

# A request that needs more of a batch than this is long, and long ones get batches of this size.
_LONG_SHARE = 0.25
# Python handles a signal only when the main thread runs, and not every signal wakes it.
_SECONDS_ASLEEP = 0.1

_log = logging.getLogger(__name__)


@dataclasses.dataclass(eq=False)
class _Request:
    waiting: collections.deque[Planned]
    answers: list[Answer]
    # Cancelled where the client has gone.
    result: concurrent.futures.Future[list[Answer]]


class Batcher:
    """Any thread may submit. A batch starts as soon as the model is free, with whatever waits."""

    def __init__(
        self, answer: Callable[[Sequence[Planned]], Iterable[Answer]], limits: BatchLimits
    ) -> None:
        self._answer, self._limits = answer, limits
        self._short = collections.deque[tuple[_Request, float]]()
        self._long = collections.deque[_Request]()
        self._changed = threading.Condition()
        self._closed = self._took_long = False

    def submit(self, questions: Sequence[Planned]) -> concurrent.futures.Future[list[Answer]]:
        request = _Request(collections.deque(questions), [], concurrent.futures.Future())
        size = sum(map(self._share, questions))
        with self._changed:
            if size > _LONG_SHARE:
                self._long.append(request)
            else:
                self._short.append((request, size))
            self._changed.notify()
        return request.result

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def run(self) -> None:
        """Until it is closed, and nothing waits."""
        while True:
            with self._changed:
                if not (self._short or self._long):
                    if self._closed:
                        return
                    self._changed.wait(_SECONDS_ASLEEP)
                batch = self._take()
            if batch:
                self._run_batch(batch)

    def _take(self) -> dict[_Request, list[Planned]]:
        """Short requests come whole, in order. Long ones take turns, a question at a time.

        While both kinds wait, they have alternate batches.
        """
        batch, used = collections.defaultdict[_Request, list[Planned]](list), 0.0
        self._took_long = bool(self._long) and not (self._took_long and self._short)
        while self._took_long and self._long and used < _LONG_SHARE:
            if not (request := self._long.popleft()).result.done():
                batch[request].append(question := request.waiting.popleft())
                used += self._share(question)
                self._long.extend([request] if request.waiting else [])
        while not self._took_long and self._short and used + self._short[0][1] <= 1:
            request, size = self._short.popleft()
            if not request.result.done():
                batch[request].extend(request.waiting)
                request.waiting.clear()
                used += size
        return batch

    def _run_batch(self, batch: dict[_Request, list[Planned]]) -> None:
        try:
            answers = iter([*self._answer([x for own in batch.values() for x in own])])
        # Whatever one request may cause, the others must get their answers.
        except Exception as error:
            for request, own in batch.items():
                if len(batch) > 1:
                    self._run_batch({request: own})
                    continue
                _log.exception("A request failed")
                with contextlib.suppress(concurrent.futures.InvalidStateError):
                    request.result.set_exception(error)
            return
        for request, own in batch.items():
            request.answers += (next(answers) for _ in own)
            if not request.waiting:
                with contextlib.suppress(concurrent.futures.InvalidStateError):
                    request.result.set_result(request.answers)

    def _share(self, question: Planned) -> float:
        """Of a full batch."""
        tokens, inputs = self._limits
        return sum(max(1 / inputs, len(reading.tokens) / tokens) for reading in question)
