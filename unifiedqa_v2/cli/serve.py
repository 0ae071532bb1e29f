"""`uqa serve`."""

import dataclasses
import importlib.util
import logging
import os
from typing import TYPE_CHECKING, Annotated

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.cli.answering import index_documents, load_model
from unifiedqa_v2.errors import UserError

if TYPE_CHECKING:
    from unifiedqa_v2 import UnifiedQA
    from unifiedqa_v2.answering.retrieval import Index


def serve(
    model: options.Model = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0: any that is free.")] = 8000,
    host: Annotated[
        str, typer.Option(help="Any other than this machine's own needs a token in UQA_TOKEN.")
    ] = "127.0.0.1",
    documents: options.Documents = None,
    format: options.QuestionFormat = None,
    min_score: options.MinScore = None,
    template: options.Template = None,
    quantize: options.Quantize = None,
    column: options.Columns = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Keep a model loaded, and answer over HTTP: POST /answer, GET /health, and a page at /.

    Example: uqa serve --model google/flan-t5-base --documents notes/
    """
    if not all(map(importlib.util.find_spec, ["fastapi", "uvicorn"])):
        raise UserError("this command needs the extra: pip install 'unifiedqa-v2[serve]'")
    if os.environ.get("UQA_COORDINATOR"):
        raise UserError("a server is one process, which uses all the devices of its machine")
    from unifiedqa_v2.runtime import startup
    from unifiedqa_v2.serving import server
    from unifiedqa_v2.settings.commands import for_answering

    flags = options.flags(
        gin_file,
        gin_bindings,
        CHECKPOINT_PATH=model,
        QUESTION_FORMAT=format,
        MIN_SCORE=min_score,
        TEMPLATE=template,
        QUANTIZE=quantize,
        COLUMNS=column,
        ENCODING=encoding,
        SKIP_BAD_ROWS=skip_bad_rows,
    )
    config, token = for_answering(flags), os.environ.get("UQA_TOKEN") or None
    # The flags of files describe the documents.
    of_requests = dataclasses.replace(config.files, columns={})

    def load() -> tuple[UnifiedQA, Index | None]:
        index = index_documents(documents, config.files)
        startup.start()
        # From here on, its warnings would be of what clients send.
        logging.getLogger("unifiedqa_v2.datasets").setLevel(logging.ERROR)
        return load_model(config), index

    with server.listen(host, port, token) as listener:
        server.serve(listener, token, load, of_requests)
