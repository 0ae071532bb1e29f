"""The GPU check and benchmark: python -m benchmarks.gpu [--tiny]

Uses random weights of the real shapes and random tokens, so it needs no TensorFlow, model hub or
data. It stops when its time is up, and says what it left out.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.random_model import architecture
from benchmarks.workload import Pair, alone
from unifiedqa_v2.model.formats.huggingface.config import config_to_json

# Lengths in the workload, in tokens, at these quantiles.
_QUANTILES = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1]
_INPUT_LENGTHS = [18, 40, 49, 58, 70, 134, 225, 274, 344, 512, 512, 512, 512]
_TARGET_LENGTHS = [2, 2, 2, 3, 4, 4, 5, 7, 8, 12, 17, 43, 100]

# With the tokens in a batch, which for answering are the peer's alone. Most telling first.
_WORK = [
    ("train", "3b", 8192),
    ("answer", "large", 196608),
    ("answer", "11b", 28672),
    ("train", "base", 65536),
    ("train", "large", 16384),
    ("answer", "3b", 98304),
]
_TINY_WORK = [("train", "tiny", 1024), ("answer", "tiny", 1024)]


def random_pairs(count: int) -> list[Pair]:
    rng = np.random.default_rng(0)
    sizes = [
        np.interp(rng.random(count), _QUANTILES, x).round()
        for x in (_INPUT_LENGTHS, _TARGET_LENGTHS)
    ]
    return [
        tuple([*rng.integers(3, 32000, int(size) - 1).tolist(), 1] for size in pair)
        for pair in zip(*sizes, strict=True)
    ]


def _contenders(
    kind: str, size: str, tokens: int, tiny: bool
) -> Iterator[tuple[str, str, tuple, dict]]:
    if kind == "check":
        for heads in [(16, 64), (32, 128)][: 1 if tiny else None]:
            yield f"heads of {heads[1]}", "training_on_random_weights:check_attention", heads, {}
        return
    pairs = random_pairs(64 if tiny else 2048)
    steps = {"tokens": tokens, "steps": 2 if tiny else 8}
    if kind == "train":
        yield "ours", "training_on_random_weights:train", (size, pairs), steps
    else:
        yield "ours", "answering_on_random_weights:answer", (size, pairs), {}
    settings = config_to_json(architecture(f"models/{size}.gin"))
    config = {key: x for key, x in settings.items() if key.startswith(("d_", "num_", "vocab"))}
    if kind == "train":
        yield "transformers", "peers.with_transformers:train", (config, pairs), steps
        yield (
            "torch.compile",
            "peers.with_transformers:train",
            (config, pairs),
            steps | {"compiled": True},
        )
    else:
        yield (
            "transformers",
            "peers.with_transformers:questions_per_second",
            (config, pairs),
            {"tokens": tokens},
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a toy size, to try it on a CPU")
    parser.add_argument(
        "--only", action="append", metavar="KIND:SIZE", help="such as train:3b, or check"
    )
    parser.add_argument("--seconds", type=float, default=570, help="the time limit")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.9")
    os.environ.setdefault("UQA_CACHE_DIR", os.path.join(tempfile.gettempdir(), "uqa-benchmark"))

    failed = False
    for kind, size, tokens in [("check", "", 0), *(_TINY_WORK if arguments.tiny else _WORK)]:
        if arguments.only and f"{kind}:{size}".strip(":") not in arguments.only:
            continue
        for name, function, positional, keywords in _contenders(kind, size, tokens, arguments.tiny):
            try:
                result = alone(
                    function, *positional, seconds=deadline - time.monotonic(), **keywords
                )
            except TimeoutError:
                result = "left out: no time; run it with --only"
            # One contender that runs out of memory should not cost the others their turn.
            except Exception as error:
                result, failed = f"FAILED: {str(error)[:300]}", True
            unit = "tokens/s" if kind == "train" else "questions/s"
            shown = f"{result:,.0f} {unit}" if isinstance(result, float) else result
            print(f"{kind} {size}".strip() + f", {name}: {shown}", flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
