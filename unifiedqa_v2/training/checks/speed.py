"""Times the run's real step, and reads how much memory it took."""

import math
import resource
import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.runtime import hosts, watchdog
from unifiedqa_v2.training.checks.agreement import Agreement
from unifiedqa_v2.training.checks.report import Finding, size
from unifiedqa_v2.training.job import State, StepData
from unifiedqa_v2.training.t5_job import T5Job

_SECONDS_TO_TIME = 10
_FEWEST_STEPS, _MOST_STEPS = 2, 30


def time_steps(job: T5Job, agreement: Agreement) -> tuple[Finding, State]:
    """On the run's own batches, from random weights, which take as long as any others."""
    state, batches = job.initial_state(random=True), _of_one_shape(job.batches(()))

    def take(steps: int) -> tuple[float, float, float]:
        """Gives a step's seconds, tokens and operations."""
        nonlocal state
        data = [next(batches) for _ in range(steps)]
        watchdog.report("timing the step")
        began, losses = time.perf_counter(), []
        for one in data:
            state, metrics = job.step(state, one.batch, stop=False)
            losses.append(metrics.loss + metrics.gradient_norm)
        jax.block_until_ready(state)
        seconds = time.perf_counter() - began
        if not math.isfinite(sum(jax.device_get(losses))):
            raise UserError("the loss or its gradient is not finite")
        tokens, operations = sum(x.tokens for x in data), sum(x.operations for x in data)
        return seconds / steps, tokens / steps, operations / steps

    first_seconds, *_ = take(1)
    steps = hosts.lead_says(min(_MOST_STEPS, int(_SECONDS_TO_TIME / take(1)[0])))
    seconds, tokens, operations = take(max(_FEWEST_STEPS, steps))
    figures: dict[str, Any] = {
        "seconds_per_step": seconds,
        "tokens_per_second": tokens / seconds,
        "share_of_peak": job.peak_flops and operations / seconds / job.peak_flops,
        "first_step_seconds": first_seconds,
        "hours": job.steps * seconds / 3600,
        "peak_bytes": max(agreement.gather(_peak_bytes()).values()) or None,
        "planned_seconds_per_step": job.cost.seconds if job.machine.chip else None,
        "planned_bytes": job.cost.memory_bytes,
    }
    return Finding(_describe(figures, job), figures), state


def _of_one_shape(batches: Iterator[StepData]) -> Iterator[StepData]:
    """The rare step with more targets would be compiled afresh while the clock runs."""
    yield (first := next(batches))
    shapes = jax.tree.map(np.shape, first.batch)
    yield from (data for data in batches if jax.tree.map(np.shape, data.batch) == shapes)


def _peak_bytes() -> int:
    """Of this process's fullest device, since it started. CPU devices share the process's."""
    local = jax.local_devices()
    if local[0].platform == "cpu":
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // len(local)
    # An allocator that the user has chosen may keep no count.
    return max((device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in local)


def _describe(figures: dict[str, Any], job: T5Job) -> str:
    planned, share = figures["planned_seconds_per_step"], figures["share_of_peak"]
    plan = f" (plan: {planned:.3g} s)" if planned else ""
    parts = [
        f"{figures['seconds_per_step']:.3g} s{plan}",
        f"{figures['tokens_per_second']:,.0f} tokens/s",
        f"{share:.0%} of peak" if share else "",
        f"{figures['hours']:,.1f} hours for {job.steps:,} steps",
    ]
    peak = size(figures["peak_bytes"]) if figures["peak_bytes"] else "not counted"
    memory = f"{peak} (plan: {size(figures['planned_bytes'])}) of {size(job.machine.device_bytes)}"
    return f"{', '.join(filter(None, parts))}; memory {memory} a device"
