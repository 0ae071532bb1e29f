"""Any model that can extract relations, behind one interface."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from etils import epath

from unifiedqa_v2.inference.answers import Answer
from unifiedqa_v2.model.formats import run as runs
from unifiedqa_v2.qa.example import Example


class Answerer(Protocol):
    """UnifiedQA, BiDAF or FastQA."""

    def answer_stream(self, questions: Iterable[Example]) -> Iterator[Answer]: ...


def is_reader_run(model: str) -> bool:
    run = epath.Path(model).expanduser()
    return (run / runs.MANIFEST_FILE).exists() and runs.read_manifest(run)["kind"] != "t5"
