"""The two ends of a command that answers: the model that its settings name, and its --output."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from unifiedqa_v2.errors import UserError

if TYPE_CHECKING:
    from unifiedqa_v2.inference.unifiedqa import UnifiedQA

_log = logging.getLogger(__name__)


def load_configured_model() -> "UnifiedQA":
    from unifiedqa_v2 import configuration
    from unifiedqa_v2.inference.unifiedqa import UnifiedQA
    from unifiedqa_v2.model.layout import Overrides

    model = UnifiedQA.load(
        configuration.model_name(),
        lengths=configuration.lengths(),
        overrides=configuration.build(Overrides),
    )
    _log.info("Answering on %s", model.describe())
    return model


def check_output(path: str | None, inputs: Iterable[str | None]) -> None:
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.storage import outputs

    if path:
        outputs.check_file(user_path(path), inputs)


@contextlib.contextmanager
def opened(path: str | None) -> Iterator[TextIO]:
    import fsspec

    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.storage.files import drafting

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
        with (
            drafting(user_path(path)) as draft,
            fsspec.open(str(draft), "w", encoding="utf-8") as file,
        ):
            yield file
