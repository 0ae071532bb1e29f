import gc
import os
import pathlib
import shutil
import signal
import sys

import filelock
import hypothesis
import pytest

from tests import bucket, support
from unifiedqa_v2.__main__ import OBJECTS_BETWEEN_COLLECTIONS

# Google's libraries otherwise look for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["JAX_PLATFORMS"] = "cpu"
# So that results do not depend on the processor.
os.environ["UQA_CPU_DTYPE"] = "float32"
# A toy model compiles for far longer than it runs.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["UQA_RETRY_SECONDS"] = "2"
# PyTorch's idle threads spin, which starves tests that run side by side.
os.environ["OMP_NUM_THREADS"] = "1"
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """The folder of real samples, with data/ and bench/ inside. They are not ours to ship."""
    if not os.environ.get("UQA_SAMPLES"):
        pytest.skip("UQA_SAMPLES is not set")
    return pathlib.Path(os.environ["UQA_SAMPLES"])


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """The same for all of pytest's workers, and in CI for all the suites of one environment."""
    if folder := os.environ.get("UQA_TEST_CACHE_DIR"):
        return pathlib.Path(folder, pathlib.Path(sys.prefix).name)
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory, shared_folder):
    """Keeps tests out of the user's caches and data, and shares compilations between them."""
    from unifiedqa_v2 import set_up

    os.environ["UQA_CACHE_DIR"] = str(shared_folder / "cache")
    os.environ["UQA_DATA_DIR"] = str(tmp_path_factory.getbasetemp() / "data")
    set_up()


@pytest.fixture(scope="session")
def made_once(shared_folder):
    """Gives a folder that `fill` has filled, for whichever worker came first."""

    def folder_of(name, fill):
        folder, done = shared_folder / name, shared_folder / f"{name}.done"
        with filelock.FileLock(shared_folder / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="module")
def fully_optimised():
    """For tests of real weights or a real vocabulary, with the programs that users get."""
    import jax

    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def storage(tmp_path, monkeypatch):
    """An empty bucket. Commands started in the test reach no other storage."""
    with bucket.serving(tmp_path) as (served, env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield served


@pytest.fixture(scope="session")
def toy_gin(made_once):
    """A gin file for a model that compiles in seconds, from random weights."""
    return made_once("toy", _write_toy_gin) / "toy.gin"


def _write_toy_gin(folder):
    (folder / "spiece.model").write_bytes(support.toy_vocabulary())
    (folder / "toy.gin").write_text(f"""
include "models/tiny.gin"
VOCAB_SIZE = 64
NUM_ENCODER_LAYERS = 1
NUM_DECODER_LAYERS = 1
VOCABULARY_PATH = {str(folder / "spiece.model")!r}
TASK_FEATURE_LENGTHS = {{"inputs": 64, "targets": 12}}
LEARNING_RATE = 0.01
BATCH_SIZE = 8
TEMPLATE = "unifiedqa"
""")


@pytest.fixture(scope="session")
def toy_run(toy_gin, made_once):
    """A run folder with a toy model that has learnt `support.questions`."""

    def train(folder):
        file = support.write_questions(folder / "train.jsonl", 2000)
        settings = ["--gin_file", toy_gin, "--gin.DROPOUT_RATE=0", "--steps", 700]
        # Without it, rounding decides whether the last step has every answer right.
        settings.append("--gin.WEIGHT_AVERAGING=0.98")
        support.uqa("train", file, *settings, "--out", folder / "run")

    return made_once("toy_run", train) / "run"
