"""`uqa serve` beside the command and the class: python -m benchmarks.serving QUESTIONS.jsonl"""

import argparse
import asyncio
import contextlib
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.workload import alone, timed

_UQA = Path(sys.executable).with_name("uqa")
_CLIENTS = 64
_SINGLE_QUESTIONS = 40


@contextlib.contextmanager
def serving(model: str) -> Iterator[tuple[psutil.Process, int]]:
    began = time.perf_counter()
    command = [_UQA, "serve", "--model", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr if line.startswith("Ready"))
            print(f"Ready in {time.perf_counter() - began:.0f} s")
            yield psutil.Process(server.pid), int(ready.rpartition(":")[2])
        finally:
            server.terminate()


def ask(port: int, bodies: list[str], clients: int) -> list[float]:
    """Each request's seconds. The clients are bare sockets, as they share the server's cores."""
    waiting, seconds = iter(bodies), []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in map(str.encode, waiting):
            began = time.perf_counter()
            head = b"POST /answer HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            writer.write(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(reply)
            seconds.append(time.perf_counter() - began)
        writer.close()

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(all_clients())
    return seconds


def speed(model: str, file: Path) -> None:
    lines = file.read_text(encoding="utf-8").splitlines()
    few = lines[:_SINGLE_QUESTIONS]
    with serving(model) as (_, port):
        together, _ = timed(lambda: ask(port, lines, _CLIENTS))
        singly = statistics.fmean(ask(port, few * 2, 1)[len(few) :])
        beside = ask(port, [f"[{','.join(lines[:200])}]", *few[:8]], 2)
    in_python, one_in_python = alone("ours:answer_rows", model, [*map(json.loads, lines)], len(few))
    command = [_UQA, "answer", "--model", model, file]
    run = lambda: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
    whole = min(timed(run)[0] for _ in range(2))
    rates = (len(lines) / seconds for seconds in (together, whole, in_python))
    print(
        "Questions/s: {:.1f} for 64 clients, {:.1f} by `uqa answer`, {:.1f} loaded".format(*rates)
    )
    print(f"One client: {1e3 * singly:.1f} ms; in Python {1e3 * one_in_python:.1f} ms")
    print(f"Beside a request of {max(beside):.1f} s, others take {statistics.median(beside):.2f} s")


def memory(model: str, file: Path, requests: int) -> None:
    """Every request is new, so that no cache can stop growing merely for want of other keys."""
    rows = itertools.cycle(map(json.loads, file.read_text(encoding="utf-8").splitlines()))
    bodies = (
        json.dumps(x | {"context": f"{x.get('context', '')} {n}"}) for n, x in enumerate(rows)
    )
    with serving(model) as (server, port):
        for fifth in range(1, 6):
            ask(port, [*itertools.islice(bodies, requests // 5)], _CLIENTS)
            print(f"{fifth * requests // 5:,} requests: {server.memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--requests", type=int, help="instead, watch memory over this many")
    given = parser.parse_args()
    if given.requests:
        memory(given.model, given.file, given.requests)
    else:
        speed(given.model, given.file)
