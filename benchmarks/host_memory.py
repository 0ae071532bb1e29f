"""Peak memory of a process that holds its shard of a model, and answers with it.

    python launch/local.py --processes 4 -- python -m benchmarks.host_memory google-t5/t5-large
    JAX_NUM_CPU_DEVICES=4 python -m benchmarks.host_memory models/3b.gin

A gin file stands for random weights of that shape, in bfloat16.
"""

import resource
import sys

import jax
import numpy as np

from benchmarks.random_model import random_model
from benchmarks.workload import timed
from unifiedqa_v2 import UnifiedQA, set_up
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.weights import count_parameters


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    [name] = sys.argv[1:]
    set_up()
    stored, dtype = (
        (random_model(name), "bfloat16") if name.endswith(".gin") else (open_model(name), "float32")
    )
    before = peak_gigabytes()
    overrides = Overrides(model_parallelism=jax.device_count(), dtype=dtype)
    seconds, qa = timed(
        lambda: UnifiedQA.load(stored, lengths=Lengths(512, 8), overrides=overrides)
    )
    whole = count_parameters(stored.config) * np.dtype(dtype).itemsize / 1e9
    print(
        f"{whole:.2f} GB of {dtype} over {jax.device_count()} devices, loaded in {seconds:.0f} s: "
        f"this process's peak went from {before:.2f} to {peak_gigabytes():.2f} GB"
    )
    answer = qa.answer("Which is a metal?", ["wood", "iron"])
    print(f"Answered with {answer.probabilities}, at a peak of {peak_gigabytes():.2f} GB")
