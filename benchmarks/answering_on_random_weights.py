"""This project's side of the GPU benchmark of answering.

Random weights would never end an answer. So each target is given to the decoder's loop, which
then does all that it does in greedy decoding, a token at a time, but writes the given token.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh
from jax.typing import DTypeLike

from benchmarks import ours, random_model
from benchmarks.workload import Pair, timed
from unifiedqa_v2.inference.accelerator.sizes import LIMITS, Limits
from unifiedqa_v2.inference.engine import Engine
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.weights import Weights, random_weights

_COMPILED = "/jax/core/compile/backend_compile_duration"


class Measured(NamedTuple):
    questions: int
    operations: float
    # The first pass compiles, or reads the cache. The rest describes the second.
    first_seconds: float
    programs: int
    seconds: float
    encoder_seconds: float
    # Loading included. A CPU does not say.
    peak_bytes: int | None

    def __str__(self) -> str:
        memory = f", {self.peak_bytes / 1e9:.1f} GB" if self.peak_bytes else ""
        return (
            f"{self.questions / self.seconds:,.0f} questions/s, "
            f"{self.operations / self.seconds / 1e12:.0f} TFLOP/s{memory}; "
            f"encoder {self.encoder_seconds:.2f} s, "
            f"decoder and host {self.seconds - self.encoder_seconds:.2f} s; "
            f"first pass {self.first_seconds:.1f} s with {self.programs} programs"
        )


class _Input(NamedTuple):
    tokens: list[int]
    target: list[int]


class _MadeOnDevices(StoredModel):
    def load(self, mesh: Mesh, dtype: DTypeLike = "float32", in_int8: bool = False) -> Weights:
        return random_weights(self.config, mesh, 0, dtype)


def load(size: str) -> Engine:
    # To try the benchmark on a CPU.
    LIMITS.setdefault("cpu", Limits(pool_tokens=2**14, encoder_tokens=2**11, slots=8, few_slots=2))
    stored = random_model.random_model(f"models/{size}.gin")
    fields = {field.name: getattr(stored, field.name) for field in dataclasses.fields(stored)}
    return Engine.load(_MadeOnDevices(**fields), None, Overrides())


def answer(size: str, pairs: list[Pair]) -> Measured:
    return measure(load(size), pairs)


def write_targets(engine: Engine, pairs: list[Pair]) -> None:
    inputs = (_Input(*pair) for pair in pairs)
    list(engine.run(inputs, beams=0, candidates=lambda own, _: [[x.target] for x in own]))


def measure(engine: Engine, pairs: list[Pair]) -> Measured:
    backend: Any = engine.backend
    encoder, encoding, events = backend.encoder, [], []

    def timed_encoder(*arguments: Any) -> Any:
        seconds, pool = timed(lambda: jax.block_until_ready(encoder(*arguments)))
        encoding.append(seconds)
        return pool

    def one_pass() -> float:
        encoding.clear()
        return timed(lambda: write_targets(engine, pairs))[0]

    backend.encoder = timed_encoder
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    first_seconds, seconds = one_pass(), one_pass()
    backend.encoder = encoder
    return Measured(
        questions=len(pairs),
        operations=ours.operations(backend.sizer.config, pairs),
        first_seconds=first_seconds,
        programs=events.count(_COMPILED),
        seconds=seconds,
        encoder_seconds=sum(encoding),
        peak_bytes=(jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
    )
