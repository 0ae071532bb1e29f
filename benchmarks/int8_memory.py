"""Peak memory of answering with 11B in int8, on random weights: python -m benchmarks.int8_memory"""

import types

from benchmarks.host_memory import peak_gigabytes
from benchmarks.random_model import random_model
from benchmarks.workload import timed
from unifiedqa_v2 import set_up
from unifiedqa_v2.inference.engine import Engine
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.layout import Overrides

_QUESTIONS, _TOKENS = 4, 100

if __name__ == "__main__":
    set_up()
    stored, overrides = random_model("models/11b.gin"), Overrides(quantize="int8")
    loading, engine = timed(lambda: Engine.load(stored, Lengths(512, 8), overrides))
    inputs = [types.SimpleNamespace(tokens=[*range(3, _TOKENS + 2), 1])] * _QUESTIONS
    answering, _ = timed(lambda: [*engine.run(inputs)])
    print(f"{loading:.0f} s to load, {answering:.0f} s to answer, peak {peak_gigabytes():.1f} GB")
