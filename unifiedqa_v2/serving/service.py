"""One request's way to its answers: admitted, received, planned, and batched with others."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from unifiedqa_v2.answering.retrieval import Index
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.datasets.user_files.settings import FileSettings
from unifiedqa_v2.serving import limits
from unifiedqa_v2.serving.batcher import Batcher
from unifiedqa_v2.serving.bodies import read_body

# A smaller body is read and tokenised in less time than it takes to hand it to a thread.
_SMALL_BYTES = 4096
_TRY_AGAIN = {"Retry-After": "1"}


@dataclasses.dataclass
class _Room:
    """Only the event loop's thread touches it."""

    left: int

    @contextlib.contextmanager
    def taking(self) -> Iterator[Callable[[int], None]]:
        held = 0

        def take(amount: int) -> None:
            nonlocal held
            if amount > self.left:
                raise HTTPException(503, "the queue is full; try again", _TRY_AGAIN)
            self.left, held = self.left - amount, held + amount

        try:
            yield take
        finally:
            self.left += held


class Service:
    def __init__(
        self, model: UnifiedQA, batcher: Batcher, documents: Index | None, settings: FileSettings
    ) -> None:
        self.model, self._batcher = model, batcher
        self._documents, self._settings = documents, settings
        self._rooms = [*map(_Room, [limits.OPEN_REQUESTS, limits.OPEN_BYTES, limits.OPEN_ROWS])]

    async def answer(self, request: Request) -> bytes:
        requests, size, rows = (room.taking() for room in self._rooms)
        with requests as take_request, size as take_bytes, rows as take_rows:
            take_request(1)
            body = await _received(request, take_bytes)
            is_small = len(body) <= _SMALL_BYTES
            examples, is_list = await _call(is_small, read_body, body, self._settings)
            take_rows(len(examples))
            is_small = is_small and (len(examples) == 1 or not self._documents)
            planned = await _call(is_small, lambda: [*self.model.plan(examples, self._documents)])
            answers = await _while_wanted(request, self._batcher.submit(planned)) if planned else []
        fields = [answer.to_json() for answer in answers]
        return json.dumps(fields if is_list else fields[0], ensure_ascii=False).encode()


async def _received(request: Request, take_bytes: Callable[[int], None]) -> bytes:
    too_large = HTTPException(413, f"the body is over the limit of {limits.BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for chunk in request.stream():
                if len(body) + len(chunk) > limits.BODY_BYTES:
                    raise too_large
                take_bytes(len(chunk))
                body += chunk
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"the body did not arrive in {limits.BODY_SECONDS} s") from None
    return bytes(body)


async def _call(is_quick: bool, function: Callable, *arguments: Any) -> Any:
    return function(*arguments) if is_quick else await asyncio.to_thread(function, *arguments)


async def _while_wanted(request: Request, result: Any) -> Any:
    """The questions of a client that has gone are dropped."""
    answers, gone = asyncio.wrap_future(result), asyncio.ensure_future(request.receive())
    await asyncio.wait([answers, gone], return_when=asyncio.FIRST_COMPLETED)
    gone.cancel()
    if answers.cancel():
        raise HTTPException(408, "the client has gone")
    if error := answers.exception():
        raise HTTPException(500, "the model failed; the server's log has the cause") from error
    return answers.result()
