"""Any model that can extract relations, behind one interface."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from unifiedqa_v2.inference.answers import Answer
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.formats.run import read_manifest, run_folder
from unifiedqa_v2.qa.example import Example


class Answerer(Protocol):
    """UnifiedQA, BiDAF or FastQA."""

    def answer_stream(self, questions: Iterable[Example]) -> Iterator[Answer]: ...


def is_reader_run(model: str) -> bool:
    run = run_folder(user_path(model))
    return run is not None and read_manifest(run)["kind"] != "t5"
