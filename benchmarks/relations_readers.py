"""The training step of each reader, beside a plain PyTorch model of the same shape.

    python -m benchmarks.relations_readers --data-dir DATA [READER ...]

DATA has a prepared squad1_1. Both take the same real batches, which PyTorch pads only to their
longest texts.
"""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import jax
import psutil
import torch

from benchmarks.peers import torch_readers
from benchmarks.workload import timed
from unifiedqa_v2 import set_up
from unifiedqa_v2.model import processor
from unifiedqa_v2.model.config import MIXED
from unifiedqa_v2.relations.models.config import READERS
from unifiedqa_v2.relations.models.features import Inputs, Text
from unifiedqa_v2.relations.training.job import ReaderJob
from unifiedqa_v2.relations.training.step import Batch
from unifiedqa_v2.runtime import allocator
from unifiedqa_v2.settings.commands import for_reader
from unifiedqa_v2.settings.gin_files import Flags


def peer_of(job: ReaderJob, weights: Any, dropout_rate: float) -> torch.nn.Module:
    is_bidaf = job.config.model.architecture == "bidaf"
    return (torch_readers.BiDAF if is_bidaf else torch_readers.FastQA)(weights, dropout_rate)


def for_torch(batch: Batch) -> tuple[Inputs, torch.Tensor, torch.Tensor]:
    question, context = (
        Text(*(array[:, : text.mask.sum(1).max()] for array in text)) for text in batch.inputs[:2]
    )
    inputs = Inputs(question, context, batch.inputs.in_question[:, : context.mask.shape[1]])
    golds = (torch.tensor(x, dtype=torch.long) for x in (batch.starts, batch.ends))
    return jax.tree.map(torch.tensor, inputs), next(golds), next(golds)


def our_step(job: ReaderJob) -> Callable[[Batch], float]:
    state = job.initial_state()

    def step(batch: Batch) -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(job.step(state, batch, stop=False))
        return float(metrics.loss)

    return step


def torch_step(job: ReaderJob, autocast: bool) -> Callable[[Batch], float]:
    settings = job.config.optimisation
    model = peer_of(job, job.initial_state().weights, job.config.model.dropout_rate)
    kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.Adadelta
    optimizer = kind(model.parameters(), settings.learning_rate)

    def step(batch: Batch) -> float:
        with torch.autocast("cpu", enabled=autocast):
            loss = model(*for_torch(batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def seconds_a_step(step: Callable[[Batch], float], batches: Sequence[Batch]) -> float:
    """Each batch runs twice, and its first time includes compiling."""
    return statistics.fmean(min(timed(lambda x=x: step(x))[0] for _ in range(2)) for x in batches)


def measure(reader: str, data_dir: str, count: int) -> None:
    with tempfile.TemporaryDirectory() as unused:
        macros = {"MODEL_DIR": unused, "MIXTURE_OR_TASK_NAME": "squad1_1", "DATA_DIR": data_dir}
        config = for_reader(reader, Flags(macros=macros | {"EVAL_PERIOD": 0}))
        job = ReaderJob(config)
    # These steps' batches are one sorted block, so evenly spaced ones span the usual lengths.
    block = [data.batch for data in itertools.islice(job.batches(()), 16)]
    block.sort(key=lambda batch: batch.inputs.context.mask.sum())
    batches = [block[(2 * n + 1) * len(block) // (2 * count)] for n in range(count)]
    steps = [our_step(job), torch_step(job, autocast=False)]
    # PyTorch's LSTM fails under autocast on a processor without bfloat16.
    if processor.default_dtype() == MIXED:
        steps.append(torch_step(job, autocast=True))
    rates = [config.batch_size / seconds_a_step(step, batches) for step in steps]
    print("", reader, *(f"{rate:.1f}" for rate in rates), "", sep=" | ", flush=True)


def main() -> None:
    allocator.restart_with_huge_pages()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=READERS)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--batches", type=int, default=3)
    arguments = parser.parse_args()
    set_up()
    torch.set_num_threads(len(psutil.Process().cpu_affinity()))
    print("| Rows a second | Ours | PyTorch | PyTorch under autocast |")
    for reader in arguments.readers:
        measure(reader, arguments.data_dir, arguments.batches)


if __name__ == "__main__":
    main()
