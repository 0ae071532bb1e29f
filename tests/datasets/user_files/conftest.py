import json

import pytest

from unifiedqa_v2.datasets.user_files import read_examples


@pytest.fixture
def read(tmp_path):
    """Content that is neither text nor bytes is written as JSON."""

    def read(name, content, **options):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_examples(tmp_path / name, **options))

    return read
