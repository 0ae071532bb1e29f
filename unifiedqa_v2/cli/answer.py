"""`uqa answer`."""

import collections
import json
import logging
import os
from typing import Annotated, Any

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.cli.answering import check_output, index_documents, load_model, opened
from unifiedqa_v2.errors import UserError

_log = logging.getLogger(__name__)


def answer(
    file: Annotated[
        str | None, typer.Argument(help="Questions, in any of our file formats.")
    ] = None,
    model: options.Model = None,
    question: Annotated[str | None, typer.Option("--question", "-q")] = None,
    option: Annotated[
        list[str] | None, typer.Option("--option", "-o", help="One for each option.")
    ] = None,
    context: Annotated[str | None, typer.Option("--context", "-c", help="A passage.")] = None,
    documents: options.Documents = None,
    format: options.QuestionFormat = None,
    min_score: options.MinScore = None,
    template: options.Template = None,
    quantize: options.Quantize = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="For -q, print all fields, as for a file.")
    ] = False,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Appears only once it is complete.")
    ] = None,
    beams: Annotated[int, typer.Option(help="1 is greedy decoding.")] = 1,
    best: Annotated[int, typer.Option(help="Above 1, adds the next best as alternatives.")] = 1,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy it to the answers. '*': all unused. Repeatable."),
    ] = None,
    column: options.Columns = None,
    index_base: options.IndexBase = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Answer one question, or a file of them as JSON Lines in input order.

    Example: uqa answer --model v2-small -q "Which is a metal?" -o iron -o wood

    Example: uqa answer --model google/flan-t5-base -q "Who runs the museum?" --documents notes/
    """
    if (file is None) == (question is None) or (file and (option or context)):
        order = "; a file of questions goes before --documents" * bool(documents)
        raise UserError(f"give either a file, or a question with -q and perhaps -o and -c{order}")
    if documents and context:
        raise UserError("give either -c or --documents")
    check_output(output, [file, *(gin_file or ())])
    from unifiedqa_v2.answering.documents import DOCUMENT_FIELDS
    from unifiedqa_v2.answering.job import answer_together
    from unifiedqa_v2.datasets.user_files import examples_from_rows, read_questions
    from unifiedqa_v2.datasets.user_files.source import can_read_twice
    from unifiedqa_v2.runtime import hosts, startup
    from unifiedqa_v2.runtime.progress import progress
    from unifiedqa_v2.settings.commands import for_answering

    flags = options.flags(
        gin_file,
        gin_bindings,
        CHECKPOINT_PATH=model,
        KEEP_COLUMNS=keep,
        COLUMNS=column,
        INDEX_BASE=index_base,
        ENCODING=encoding,
        SKIP_BAD_ROWS=skip_bad_rows,
        QUESTION_FORMAT=format,
        MIN_SCORE=min_score,
        TEMPLATE=template,
        QUANTIZE=quantize,
    )
    config, total = for_answering(flags), None
    # Beside a file of questions, `id` and `title` are that file's.
    of_documents = () if not documents else ("text",) if file else DOCUMENT_FIELDS
    settings = config.files.only(config.files.columns.keys() - of_documents)
    if file is None:
        row = {"question": question, "options": option, "context": context}
        examples = iter([*examples_from_rows([row], settings)])
    else:
        # A bad row should show before the work begins.
        if can_read_twice(file):
            total = sum(1 for _ in read_questions(file, settings))
        examples = read_questions(file, settings)
    index = index_documents(documents, config.files.only(of_documents), output)

    startup.start()
    lead, counts = hosts.is_lead(), collections.Counter[str]()

    def write(fields: dict[str, Any]) -> None:
        if file or as_json or output:
            print(json.dumps(fields, ensure_ascii=False), file=lines, flush=True)
        else:
            for one in (fields, *fields.get("alternatives", ())):
                print(one["answer"] or "(no answer)", file=lines)
                if "source" in one:
                    offsets = f", characters {one['start']}-{one['end']}" if "start" in one else ""
                    _log.info("From %s%s", one["source"], offsets)
        counts.update(fields.keys())
        show(counts["id"], "")

    with opened(output if lead else os.devnull) as lines:
        loaded = load_model(config, apart=True)
        with progress("Answering", total, shown=lead and bool(file) and not lines.isatty()) as show:
            answer_together(loaded, examples, write, documents=index, beams=beams, best=best)
    if truncated := counts["truncated"]:
        _log.warning("%d answers reached the length limit, and have truncated: true", truncated)
    if cut := counts["cut"]:
        _log.warning("%d inputs were too long to read whole; their answers have cut: true", cut)
