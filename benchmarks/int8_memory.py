"""Peak memory of answering in int8, on random weights: python -m benchmarks.int8_memory [SIZE]"""

import functools
import resource
import sys
import types

import numpy as np

from benchmarks.random_model import architecture
from benchmarks.workload import timed
from unifiedqa_v2 import set_up
from unifiedqa_v2.inference.engine import Engine
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.weights import weight_specs

_QUESTIONS, _TOKENS = 4, 100


def main(size: str = "11b") -> None:
    set_up()
    specs = weight_specs(config := architecture(f"models/{size}.gin"))
    # Weights repeat these, as drawing billions would take most of the time.
    numbers = functools.partial(np.resize, np.random.default_rng(0).standard_normal(99_991, "f"))

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        return (numbers(specs[name].shape) * (specs[name].stddev or 1))[index]

    stored = StoredModel(config=config, vocabulary=hub.standard_vocabulary(), read=read)
    loading, engine = timed(
        lambda: Engine.load(stored, Lengths(512, 8), Overrides(quantize="int8"))
    )
    inputs = [types.SimpleNamespace(tokens=[*range(3, _TOKENS + 2), 1])] * _QUESTIONS
    answering, _ = timed(lambda: [*engine.run(inputs)])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{size}: {loading:.0f} s to load, {answering:.0f} s to answer, {peak:.1f} GB at the peak"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
