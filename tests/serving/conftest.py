import contextlib
import re

import pytest

from tests import support

TOKEN = "a-token-of-16-or-more"


@contextlib.contextmanager
def serving(*arguments, env=None):
    """Gives the process and its address as soon as it listens."""
    process = support.start("serve", "--port", 0, *arguments, env=env)
    try:
        line = process.stderr.readline()
        address = re.search(r"http://[\d.:]+", line)
        assert address, line + process.stderr.read()
        yield process, address[0]
    finally:
        process.kill()
        process.communicate()


def wait_until_ready(process):
    assert any(line.startswith("Ready") for line in process.stderr)


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    path = tmp_path_factory.mktemp("notes") / "notes.txt"
    path.write_text("cat salt one first word")
    return path
