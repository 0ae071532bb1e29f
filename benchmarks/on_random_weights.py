"""This project's side of the GPU benchmark."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from benchmarks.ours import operations
from benchmarks.workload import INPUT_LENGTH, TARGET_LENGTH, Pair, timed
from unifiedqa_v2.inference.batching import ROUND_TOKENS, encode_in_groups
from unifiedqa_v2.inference.greedy import greedy
from unifiedqa_v2.inference.programs import Programs
from unifiedqa_v2.model import attention, devices
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.formats.huggingface import config_to_json
from unifiedqa_v2.model.layout import Overrides, inference_layout, training_layout
from unifiedqa_v2.model.sharding import distribute, make_mesh
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.model.weights import random_weights
from unifiedqa_v2.runtime import startup
from unifiedqa_v2.training.config import read_config
from unifiedqa_v2.training.feed import feed
from unifiedqa_v2.training.step import TrainStep
from unifiedqa_v2.training.stream import Position, RowStream
from unifiedqa_v2.training.token_cache import open_cache

_H100_PEAK = 989e12
# Rounding to bfloat16 alone leaves about half of this.
_TOLERANCE = 0.02


def _config(size: str) -> Any:
    macros = {"MODEL_DIR": "unused", "MIXTURE_OR_TASK_NAME": "unused"}
    return read_config([f"models/{size}.gin"], macros=macros)


def transformers_config(size: str) -> dict[str, Any]:
    settings = config_to_json(_config(size).architecture)
    return {
        key: value for key, value in settings.items() if key.startswith(("d_", "num_", "vocab"))
    }


def check_attention() -> str:
    """The fused kernel in bfloat16 against the plain one in float32: values, and every gradient."""
    rng, worst = np.random.default_rng(0), 0.0
    for head_dim in (64, 128):
        shape = (2, 4, INPUT_LENGTH, head_dim)
        query, key, value, cotangent = rng.normal(0, 0.5, (4, *shape)).astype(jax.numpy.bfloat16)
        bias = rng.normal(size=(4, INPUT_LENGTH, INPUT_LENGTH)).astype(jax.numpy.bfloat16)
        segments = np.sort(rng.integers(0, 12, (2, INPUT_LENGTH)))
        dropout = (rng.random((*shape[:3], 1)) < 0.9).astype(jax.numpy.bfloat16)
        results = []
        for kernel, dtype in [("plain", "float32"), ("fused", "bfloat16")]:

            def attend(
                q: Any, k: Any, v: Any, b: Any, bound: Any = (kernel, segments, dropout)
            ) -> Any:
                return attention.KERNELS[bound[0]](q, k, v * bound[2], b, bound[1])

            with jax.default_matmul_precision("highest"):
                inputs = (x.astype(dtype) for x in (query, key, value))
                output, backward = jax.vjp(jax.jit(attend), *inputs, bias.astype("float32"))
                results.append(
                    [np.float32(x) for x in (output, *backward(cotangent.astype(dtype)))]
                )
        for plain, fused in zip(*results, strict=True):
            error = np.linalg.norm(plain - fused) / np.linalg.norm(plain)
            if not error < _TOLERANCE:
                raise ValueError(f"the kernels differ by {error:.3f} with heads of {head_dim}")
            worst = max(worst, error)
    return f"within {worst:.4f} on {jax.devices()[0].device_kind}"


def train(size: str, kernel: str, pairs: list[Pair], *, tokens: int, steps: int) -> str:
    startup.keep_compilations()
    config, rows, device = _config(size), tokens // INPUT_LENGTH, jax.devices()[:1]
    model, machine = config.architecture, devices.Machine.of(device)
    layout = training_layout(
        model, machine, Overrides(attention=kernel), rows=rows, length=INPUT_LENGTH
    )
    mesh = make_mesh(layout.mesh, device)
    step = TrainStep(model, layout.execution, config.hyperparameters, mesh)
    state = step.initial_state(random_weights(model, mesh, seed=0))
    cache = open_cache("random", pairs, Lengths(), lambda: [tuple(zip(*pairs, strict=True))])
    batches = feed(
        RowStream([cache], [1], rows=rows, length=INPUT_LENGTH, seed=0), layout, Position()
    )

    def take(count: int) -> int:
        nonlocal state
        taken = list(itertools.islice(batches, count))
        for fed in taken:
            batch = jax.tree.map(lambda array: distribute(array, mesh, None, "batch"), fed.batch)
            state, metrics = step(state, batch, 0)
        if not np.isfinite(metrics.loss):
            raise ValueError("the loss is not finite")
        return sum(fed.tokens for fed in taken)

    take(2)
    seconds, taken = timed(lambda: take(steps))
    per_token = 3 * operations(model, pairs) / len(cache.tokens)
    return _describe(f"{taken / seconds:,.0f} tokens/s", per_token * taken / seconds)


@dataclasses.dataclass
class _CountingDown:
    """Does a step's work, but gives tokens that count down to the end token, which is 1."""

    programs: Programs
    lengths: list[int]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.programs, name)

    def step(self, tokens: np.ndarray, positions: np.ndarray, *arguments: Any) -> Any:
        _, scores = self.programs.step(tokens, positions, *arguments)
        first = np.resize(self.lengths, len(tokens))
        left = np.where(positions > 0, tokens[:, 0] - 1, first)
        return np.maximum(left[:, None] - np.arange(tokens.shape[1]), 1)[..., None], scores


def answer(size: str, kernel: str, pairs: list[Pair]) -> str:
    startup.keep_compilations()
    model, device = _config(size).architecture, jax.devices()[:1]
    layout = inference_layout(model, devices.Machine.of(device), Overrides(attention=kernel))
    mesh, execution = make_mesh(layout.mesh, device), layout.execution
    programs = Programs(T5(model, random_weights(model, mesh, 0, execution.dtype), execution), mesh)
    rounds = np.cumsum([len(inputs) for inputs, _ in pairs]) // ROUND_TOKENS

    def run() -> None:
        for number in np.unique(rounds):
            inputs, targets = zip(*itertools.compress(pairs, rounds == number), strict=True)
            for group, encoded in encode_in_groups(programs, inputs):
                forced = _CountingDown(programs, [len(targets[index]) for index in group])
                greedy(dataclasses.replace(encoded, programs=forced), TARGET_LENGTH)

    with jax.set_mesh(mesh):
        run()
        seconds, _ = timed(run)
    return _describe(f"{len(pairs) / seconds:,.0f} questions/s", operations(model, pairs) / seconds)


def _describe(rate: str, operations_per_second: float) -> str:
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    memory = f", {peak / 1e9:.1f} GB" if peak else ""
    return f"{rate}, {operations_per_second / _H100_PEAK:.1%} of an H100's peak{memory}"
