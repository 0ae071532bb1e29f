"""The two ends of a command that answers: the model that its settings name, and its --output."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from unifiedqa_v2.errors import UserError

if TYPE_CHECKING:
    from unifiedqa_v2 import UnifiedQA
    from unifiedqa_v2.answering.answers import Answerer
    from unifiedqa_v2.answering.retrieval import Index
    from unifiedqa_v2.datasets.user_files.settings import FileSettings
    from unifiedqa_v2.settings.commands import AnswerConfig

_log = logging.getLogger(__name__)


def load_model(config: AnswerConfig, apart: bool = False) -> UnifiedQA:
    from unifiedqa_v2 import UnifiedQA

    loaded = UnifiedQA.load(
        config.model,
        lengths=config.lengths,
        overrides=config.overrides,
        template=config.template,
        min_score=config.min_score,
        apart=apart,
    )
    return announced(loaded)


def announced[Model: Answerer](model: Model) -> Model:
    _log.info("Answering on %s", model.describe())
    return model


def index_documents(
    paths: list[str] | None, settings: FileSettings, output: str | None = None
) -> Index | None:
    from unifiedqa_v2.answering.documents import list_documents, read_documents

    if not paths:
        return None
    listing = list_documents(paths)
    check_output(output, [document.path for document in listing.files])
    return read_documents(listing, settings)


def check_output(path: str | None, inputs: Iterable[str | None]) -> None:
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.storage import outputs

    if path:
        outputs.check_file(user_path(path), inputs)


@contextlib.contextmanager
def opened(path: str | None) -> Iterator[TextIO]:
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.storage.files import drafting, is_remote, open_binary

    # Replacing /dev/stdout would lose what a shell's >> was to add to.
    if path is None or path in ("/dev/stdout", "/dev/fd/1"):
        yield sys.stdout
    elif os.path.isdir(path):
        raise UserError(f"--output must name a file, and {path} is a folder")
    elif os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device must be written to, not replaced.
        with open(path, "w", encoding="utf-8") as stream:
            yield stream
    else:
        if not is_remote(target := user_path(path)):
            target.parent.mkdir(parents=True, exist_ok=True)
        with drafting(target) as draft, io.TextIOWrapper(open_binary(draft, "wb"), "utf-8") as file:
            yield file
