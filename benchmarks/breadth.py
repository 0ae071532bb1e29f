"""Whole commands on inputs unlike the workload: python -m benchmarks.breadth

Each input starts from empty caches, so its first `answer` and its `train` include compilation.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.workload import timed

_UQA = Path(sys.executable).with_name("uqa")
_MODEL = "google/flan-t5-small"
_WORDS = "the miller sold old grain by a river while her dog slept in town".split()  # noqa: SIM905
_PYTHON_PROGRAM = """
import json, sys
from unifiedqa_v2 import UnifiedQA
for _ in UnifiedQA.load(sys.argv[1]).answer_stream(map(json.loads, open(sys.argv[2]))): pass
"""
# Rows, words of context and of answer, the question, and whether a tiny model is used.
_INPUTS = {
    "10 rows": (10, 60, 2, "Who sold grain?", False),
    "1,000 short rows": (1000, 8, 2, "Who sold grain?", False),
    "100 rows of about 512 tokens": (100, 400, 2, "Who sold grain?", False),
    "100 long answers": (100, 60, 60, "Repeat this text word for word:", False),
    "10,000 rows, tiny model": (10_000, 20, 2, "Who sold grain?", True),
    "100,000 rows, tiny model": (100_000, 20, 2, "Who sold grain?", True),
}


def run(cache: Path, *command: object) -> str:
    """The command's seconds and peak memory."""
    environment = os.environ | {"UQA_CACHE_DIR": str(cache)}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*map(str, command)], env=environment, stdout=subprocess.DEVNULL, stderr=log
        )
        seconds, (_, status, usage) = timed(lambda: os.wait4(process.pid, 0))
        if status:
            log.seek(0)
            raise RuntimeError(log.read())
    return f"{seconds:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def measure(
    folder: Path, rows: int, context: int, answer: int, question: str, tiny: bool
) -> list[str]:
    rng, file, cache = random.Random(0), folder / "rows.jsonl", folder / "cache"
    with file.open("w") as lines:
        for _ in range(rows):
            words = rng.choices(_WORDS, k=context)
            row = {
                "question": question,
                "context": " ".join(words),
                "answer": " ".join(words[:answer]),
            }
            print(json.dumps(row), file=lines)
    # The tiny model must learn to stop, or every answer would run to the full length.
    start = ["--gin_file=models/tiny.gin", "--gin.LEARNING_RATE=0.02", "--steps=300"]
    start = start if tiny else ["--model", _MODEL, "--steps=3"]
    train = run(
        cache,
        _UQA,
        "train",
        file,
        *start,
        "--out",
        folder / "run",
        "--batch-size=2",
        "--eval-every=0",
    )
    model = folder / "run" if tiny else _MODEL
    cold = run(cache, _UQA, "answer", "--model", model, file)
    programs = len(list(cache.glob("compiled/jit_step*")))
    python = run(cache, sys.executable, "-c", _PYTHON_PROGRAM, model, file)
    evaluate = run(cache, _UQA, "evaluate", "--model", model, "--out", folder / "scores", file)
    return [train, cold, str(programs), python, evaluate]


if __name__ == "__main__":
    print("| Input | `train`, cold | `answer`, cold | Shapes | Python, warm | `evaluate`, warm |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, settings in _INPUTS.items():
        if all(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as scratch:
                print(
                    f"| {name} | " + " | ".join(measure(Path(scratch), *settings)) + " |",
                    flush=True,
                )
