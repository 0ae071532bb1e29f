import contextlib
import json
import types

import pytest
from etils import epath

from tests.datasets.server import running
from unifiedqa_v2.datasets import cards, preparation, prepared
from unifiedqa_v2.storage import retries


@pytest.fixture
def data_dir(tmp_path):
    return epath.Path(tmp_path / "data")


@pytest.fixture
def write_files(tmp_path):
    """Writes {path: content} under one folder. Content that is not text becomes JSON."""

    def write(files, folder="files"):
        for name, content in files.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if not isinstance(content, str | bytes):
                records = content if name.endswith(".jsonl") else [content]
                content = "".join(json.dumps(record) + "\n" for record in records)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return epath.Path(tmp_path / folder)

    return write


@pytest.fixture
def own_cards(write_files, monkeypatch):
    """Writes files into a folder that UQA_CARDS names."""
    return lambda files: monkeypatch.setenv("UQA_CARDS", str(write_files(files, "cards")))


@pytest.fixture
def read(write_files, data_dir):
    """Prepares a task from the given files, and returns the examples of one split."""

    def read(task, files, split=None):
        card = cards.card(task)
        preparation.prepare(card, data_dir, write_files(files))
        return list(prepared.examples(task, split or card.eval_split, data_dir))

    return read


@pytest.fixture
def new_server(tmp_path, monkeypatch):
    """Starts a server, which to a downloader is a host of its own. The cache starts empty."""
    monkeypatch.setenv("UQA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(running())


@pytest.fixture
def server(new_server):
    return new_server()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that retries would have slept, under a patience of 7."""
    slept = []
    monkeypatch.setenv("UQA_RETRY_SECONDS", "7")
    clock = types.SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr(retries, "time", clock)
    return slept
