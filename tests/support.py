"""Small models and commands that tests share."""

import contextlib
import dataclasses
import io
import json
import logging
import os
import pathlib
import random
import socket
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest
import sentencepiece

from unifiedqa_v2.datasets.user_files import examples_from_rows
from unifiedqa_v2.datasets.user_files.settings import FileSettings
from unifiedqa_v2.model.config import T5Config

WORDS = "red green blue cat dog owl river hill town bread milk salt one two three four".split()  # noqa: SIM905
UQA = [sys.executable, "-m", "unifiedqa_v2"]
# The same as code, for a test that runs some of its own first. A restart would repeat that.
MAIN = "import os; os.environ['UQA_ALLOCATOR_SET'] = '1'; "
MAIN += "from unifiedqa_v2.__main__ import start; start()"
# With a lease of ten seconds, a test of a bucket would spend most of its time waiting.
_SHORT_LEASE = "from unifiedqa_v2.storage import locks; locks._LEASE_SECONDS = 0.5; "
UQA_WITH_SHORT_LEASE = [sys.executable, "-c", _SHORT_LEASE + MAIN]
# No two of its widths are equal, so that a transposed weight shows.
TOY_CONFIG = T5Config(
    emb_dim=24,
    num_heads=2,
    head_dim=16,
    mlp_dim=40,
    num_encoder_layers=2,
    num_decoder_layers=2,
    vocab_size=64,
)


def questions(count, seed=0):
    """Rows of a user's file, of varied lengths, that a toy model can learn."""
    rng = random.Random(seed)
    for number in range(count):
        # The first word is the only one of its kind, and decides the second.
        first = rng.randrange(8)
        words = [WORDS[first], WORDS[first + 8], *rng.choices(WORDS[8:], k=rng.randint(0, 12))]
        row = {"id": f"q{number}", "question": "first word?", "context": " ".join(words)}
        if number % 3 == 0:
            row["options"] = sorted({words[0], *rng.sample(WORDS[8:], 2)})
        yield row | {"answer": words[0] if "options" in row else " ".join(words[: 1 + first % 2])}


def write_questions(path, count, seed=0):
    path.write_text("".join(json.dumps(row) + "\n" for row in questions(count, seed)))
    return path


def toy_vocabulary():
    """Has T5's special ids and spares a download."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*WORDS, "first word? (a) (b) (c) yes no answer>"] * 20),
        model_writer=model,
        vocab_size=64,
        hard_vocab_limit=False,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()


def gated(config):
    """As T5 1.1 and Flan differ from the original."""
    return dataclasses.replace(
        config, mlp_activations=("gelu", "linear"), logits_via_embedding=False
    )


def random_model(config):
    """Makes each weight as it is read, and so holds none."""
    # Imported late, since conftest.py sets JAX's variables after it imports this file.
    from unifiedqa_v2.model.formats.stored import StoredModel
    from unifiedqa_v2.model.vocabulary import Vocabulary
    from unifiedqa_v2.model.weights import weight_specs

    specs = weight_specs(config)

    def read(name, index):
        return np.random.default_rng(list(name.encode())).random(specs[name].shape, "f")[index]

    return StoredModel(config=config, vocabulary=Vocabulary(toy_vocabulary()), read=read)


def users_environment():
    folders = [pathlib.Path(__file__).with_name("without_pytorch"), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))}


def start(*arguments, env=None, **options):
    return subprocess.Popen(
        [*UQA, *map(str, arguments)],
        env=users_environment() | (env or {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def finish(process, expect=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == expect, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def uqa(*arguments, expect=0, **options):
    """Runs the real command in a process of its own."""
    return finish(start(*arguments, **options), expect)


def uqa_in_process(*arguments, expect=0):
    """Saves the seconds that imports take. Not for signals, buckets or other variables."""
    from unifiedqa_v2.cli.main import main

    out, err = io.StringIO(), io.StringIO()
    logger, handler = logging.getLogger("unifiedqa_v2"), logging.StreamHandler(err)
    with (
        mock.patch.object(sys, "argv", ["uqa", *map(str, arguments)]),
        mock.patch.object(logger, "handlers", [handler]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert ended.value.code == expect, out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(arguments, expect, out.getvalue(), err.getvalue())


def start_processes(count, *arguments, devices=1, own=lambda index: {}):
    """`own` gives the variables in which one process differs from the others."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"UQA_COORDINATOR": address, "UQA_PROCESS_COUNT": str(count)} if count > 1 else {}
    shared["JAX_NUM_CPU_DEVICES"] = str(devices)
    return [
        start(*arguments, env=shared | {"UQA_PROCESS_INDEX": str(index)} | own(index))
        for index in range(count)
    ]


def run_processes(count, *arguments, expect=0, **options):
    return [finish(process, expect) for process in start_processes(count, *arguments, **options)]


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def has_lines(path):
    return path.exists() and path.stat().st_size > 0


def wait_for(process, condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def training_config(*files, bindings=(), **macros):
    from unifiedqa_v2.settings.commands import for_training
    from unifiedqa_v2.settings.gin_files import Flags

    return for_training(Flags(files, bindings, {"MODEL_DIR": "-"} | macros))


def reader_config(reader, *files, bindings=(), **macros):
    from unifiedqa_v2.settings.commands import for_reader
    from unifiedqa_v2.settings.gin_files import Flags

    fixed = {"MODEL_DIR": "-", "MIXTURE_OR_TASK_NAME": "-"}
    return for_reader(reader, Flags(files, bindings, fixed | macros))


def example_from_row(row, **settings):
    [example] = examples_from_rows([row], FileSettings(**settings))
    return example
