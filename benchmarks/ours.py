"""This project's side of each benchmark, through the code that its commands run."""

import dataclasses
import itertools
import os
import statistics
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

from benchmarks.workload import Pair, timed
from unifiedqa_v2 import UnifiedQA, set_up
from unifiedqa_v2.datasets.user_files import read_examples
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.processor import default_dtype
from unifiedqa_v2.model.weights import forward_operations
from unifiedqa_v2.settings.commands import for_training
from unifiedqa_v2.settings.gin_files import Flags
from unifiedqa_v2.training.config import TrainConfig
from unifiedqa_v2.training.data import load_data
from unifiedqa_v2.training.t5_job import T5Job

_NO_FLAGS = Flags()

# Each benchmark has a process of its own, which should be as a command's is.
set_up()


def precision() -> str:
    return default_dtype()


def matrix_rate(dtype: str = "float32", size: int = 2048) -> float:
    """Operations a second in a large product: the most that this machine does."""
    matrix = jnp.ones((size, size), dtype)
    seconds = min(timed(lambda: (matrix @ matrix).block_until_ready())[0] for _ in range(10))
    return 2 * size**3 / seconds


def operations(model: T5Config | str, pairs: list[Pair]) -> float:
    """What a forward pass over the real tokens needs."""
    config = open_model(model).config if isinstance(model, str) else model
    return forward_operations(config, *zip(*(map(len, pair) for pair in pairs), strict=True))


def configure(file: Path, rows: int, flags: Flags = _NO_FLAGS, **macros: object) -> TrainConfig:
    macros |= {"MIXTURE_OR_TASK_NAME": str(file), "BATCH_SIZE": rows, "EVAL_PERIOD": 0}
    return for_training(flags._replace(macros={"MODEL_DIR": "unused"} | macros))


def _job(model: str, file: Path, rows: int, **macros: object) -> T5Job:
    return T5Job(configure(file, rows, INITIAL_CHECKPOINT_PATH=model, **macros))


def train(model: str, file: Path, *, rows: int, steps: int, lora_rank: int | None = None) -> float:
    return time_steps(_job(model, file, rows, LORA_RANK=lora_rank), steps)


def time_steps(job: T5Job, steps: int) -> float:
    """Real tokens a second, after the step that compiles."""
    state, batches = job.initial_state(), job.batches(())

    def take(count: int) -> int:
        nonlocal state
        tokens = 0
        for data in itertools.islice(batches, count):
            state, metrics = job.step(state, data.batch, stop=False)
            tokens += data.tokens
        if not jnp.isfinite(jax.block_until_ready((state, metrics))[1].loss):
            raise ValueError("the loss is not finite")
        return tokens

    take(1)
    seconds, tokens = timed(lambda: take(steps))
    return tokens / seconds


def feed(file: Path, *, rows: int = 256, steps: int = 150, shuffled: bool = False) -> float:
    """Real tokens a second from the token cache into finished batches, start-up included."""
    batches = _job("google-t5/t5-small", file, rows, SHUFFLE_OPTIONS=shuffled).batches(())
    seconds, tokens = timed(lambda: sum(data.tokens for data in itertools.islice(batches, steps)))
    return tokens / seconds


def fill_cache(file: Path) -> float:
    """Examples a second from a file into an empty token cache."""
    job = _job("google-t5/t5-small", file.with_name("warm.tsv"), 8)
    config = dataclasses.replace(
        job.config, data=dataclasses.replace(job.config.data, names=[str(file)])
    )
    with tempfile.TemporaryDirectory() as empty:
        os.environ["UQA_CACHE_DIR"] = empty
        seconds, data = timed(lambda: load_data(config, job.vocabulary, job.template))
        return sum(map(len, data.caches.values())) / seconds


def answer(
    model: str, file: Path, questions: int, quantize: str | None = None
) -> tuple[float, list[str]]:
    """Seconds to generate for the first questions once compiled, and the texts."""
    qa, examples = UnifiedQA.load(model, quantize=quantize), list(read_examples(file))[:questions]
    list(qa.generate(examples))
    return timed(lambda: [result.text for result in qa.generate(examples)])


def answer_rows(model: str, rows: list[dict], singly: int) -> tuple[float, float]:
    """Once compiled: seconds for all the rows, and mean seconds for each of the first alone."""
    qa = UnifiedQA.load(model)
    for _ in range(2):
        together, _ = timed(lambda: qa.answer_batch(rows))
        times = [timed(lambda x=row: qa.answer_batch([x]))[0] for row in rows[:singly]]
    return together, statistics.fmean(times)


def answer_singly(model: str, file: Path, questions: int) -> float:
    """Mean seconds for one question at a time, once compiled."""
    qa, examples = UnifiedQA.load(model), list(read_examples(file))[:questions]
    for _ in range(2):
        times = [timed(lambda x=example: list(qa.generate([x])))[0] for example in examples]
    return statistics.fmean(times)


def score_against_generate(model: str, file: Path, options: int, questions: int) -> float:
    """The time to score this many options over the time to generate, on the same inputs."""
    with_four = [example for example in read_examples(file) if len(example.options) == 4][
        :questions
    ]
    # The workload has too few questions with eight options, so the next question lends its own.
    examples = [
        dataclasses.replace(
            example, options=(example.options + other.options)[:options], laid_out=""
        )
        for example, other in zip(with_four, with_four[1:] + with_four[:1], strict=True)
    ]
    qa = UnifiedQA.load(model)
    for _ in range(2):
        scoring, _ = timed(lambda: list(qa.score_options(examples)))
        generating, _ = timed(lambda: list(qa.generate(examples)))
    return scoring / generating
