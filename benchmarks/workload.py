"""What every contender is given, and how each is timed."""

import concurrent.futures
import logging
import multiprocessing
import pkgutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

INPUT_LENGTH, TARGET_LENGTH = 512, 100
DROPOUT_RATE = 0.1

# The input and the target of one example, each with its end token.
Pair = tuple[list[int], list[int]]


def read_pairs(file: Path) -> list[Pair]:
    """The tokens of a two-column TSV, as the product itself would make them."""
    from unifiedqa_v2.datasets.user_files import read_examples
    from unifiedqa_v2.model.formats import hub
    from unifiedqa_v2.model.vocabulary import cut
    from unifiedqa_v2.qa.encoding import input_text, target_text

    vocabulary, examples = hub.standard_vocabulary(), list(read_examples(file))
    inputs = vocabulary.encode([input_text(example) for example in examples])
    targets = vocabulary.encode([target_text("".join(x.answers[:1])) for x in examples])
    return [
        (cut(i, INPUT_LENGTH), cut(t, TARGET_LENGTH)) for i, t in zip(inputs, targets, strict=True)
    ]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def alone(function: str, *arguments: Any, seconds: float | None = None, **keywords: Any) -> Any:
    """Calls `module:function` in a fresh process, so that contenders share no threads or memory.

    Raises TimeoutError, and ends the process, after `seconds`.
    """
    if seconds is not None and seconds <= 0:
        raise TimeoutError
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_call, f"benchmarks.{function}", arguments, keywords).result(seconds)
        except TimeoutError:
            for process in multiprocessing.active_children():
                process.kill()
            raise


def _call(function: str, arguments: tuple, keywords: dict) -> Any:
    logging.disable(logging.ERROR)  # t5x warns about every weight.
    return pkgutil.resolve_name(function)(*arguments, **keywords)
