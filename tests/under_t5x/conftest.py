"""These tests run stock t5x, and skip unless it can be imported."""

import importlib.util

import pytest
from etils import epath

from tests.under_t5x.common import (
    LENGTHS,
    ORIGINAL,
    QUESTIONS,
    ROWS,
    STEPS,
    TASK,
    examples,
    export_random,
)
from unifiedqa_v2.datasets import prepared


@pytest.fixture(scope="session", autouse=True)
def _needs_t5x():
    if not importlib.util.find_spec("t5x"):
        pytest.skip("t5x is not importable")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The working folder of every command: prepared data, and random weights to start from."""
    folder = tmp_path_factory.mktemp("t5x")
    data = epath.Path(folder / "data")
    prepared.write(TASK, "train", data, examples(600, seed=0))
    prepared.write(TASK, "validation", data, examples(QUESTIONS, seed=1))
    export_random(ORIGINAL, folder / "initial")
    return folder


@pytest.fixture(scope="module")
def batches(home):
    """What t5x trains on when it does not shuffle."""
    import seqio

    from unifiedqa_v2 import tasks

    vocabulary = seqio.SentencePieceVocabulary(str(home / "initial/spiece.model"))
    tasks.add_task("t5x_batches", TASK, vocabulary, home / "data")
    converter = seqio.EncDecFeatureConverter(pack=True)
    dataset = seqio.get_dataset("t5x_batches", LENGTHS, converter, shuffle=False, batch_size=ROWS)
    yield list(dataset.take(STEPS).as_numpy_iterator())
    seqio.TaskRegistry.remove("t5x_batches")
