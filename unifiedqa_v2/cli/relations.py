"""`uqa relations`."""

import enum
import functools
import os
from typing import TYPE_CHECKING, Annotated

import typer

from unifiedqa_v2.cli import options
from unifiedqa_v2.cli.answering import announced, check_output, index_documents, load_model, opened
from unifiedqa_v2.cli.interruption import resumable
from unifiedqa_v2.cli.train import train as train_t5
from unifiedqa_v2.errors import UserError

if TYPE_CHECKING:
    from unifiedqa_v2.answering.answers import Answerer
    from unifiedqa_v2.relations.training.config import ReaderTraining
    from unifiedqa_v2.settings.commands import AnswerConfig

app = typer.Typer(
    help="Extract relations by asking questions.\n\n"
    "Example: uqa relations extract people.csv --relations relations.csv --model v2-base",
    no_args_is_help=True,
)


class Form(enum.StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


@app.command()
def build(
    uwre: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A folder, or one file to split. Default: download."),
    ] = None,
    squad: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="SQuAD 1.1's folder. Default: as prepared, or download."),
    ] = None,
    fold: Annotated[int, typer.Option(help="Of UWRE's ten. A data folder holds one.")] = 0,
    seed: Annotated[int, typer.Option(help="Of the splits and samples that are made.")] = 0,
    data_dir: options.DataDir = None,
) -> None:
    """Make the tasks: UWRE's splits and samples, UWRE+, the challenge set, SQuAD with negatives.

    Example: uqa relations build --uwre ~/zeroshot --fold 3 --data-dir data/fold3
    """
    from unifiedqa_v2 import locations
    from unifiedqa_v2.relations.data.build import Builder
    from unifiedqa_v2.storage.files import absolute

    paths = (absolute(locations.user_path(path)) if path else None for path in (uwre, squad))
    Builder(data_dir=locations.data_dir(data_dir), fold=fold, seed=seed).build(*paths)


@app.command()
def train(
    data: Annotated[list[str] | None, typer.Argument(help="Tasks, mixtures or files.")] = None,
    model: Annotated[
        str | None,
        typer.Option(help="bidaf_bias, bidaf, fastqa, or any model that `uqa train` takes."),
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="The run folder.")] = None,
    glove: Annotated[
        str | None, typer.Option(metavar="FILE", help="Default: learn word vectors from scratch.")
    ] = None,
    vectors_from: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A T5 whose embedding replaces GloVe.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="In all. Default: the model's own.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Default: the model's own.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the weights and the data's order.")] = None,
    data_dir: options.DataDir = None,
    column: options.Columns = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Train a model that can also say "no answer". The same command again resumes.

    Example: uqa relations train squad_negatives --model bidaf_bias --out runs/bidaf
    """
    from unifiedqa_v2.relations.models.config import READERS
    from unifiedqa_v2.relations.training.job import ReaderJob
    from unifiedqa_v2.settings.commands import for_reader
    from unifiedqa_v2.training import loop

    if model not in (None, *READERS):
        if glove or vectors_from:
            flag = "--glove" if glove else "--vectors-from"
            raise UserError(f"{flag} is for {', '.join(READERS)}, and not for {model}")
        train_t5(
            data,
            model,
            out,
            steps=steps,
            batch_size=batch_size,
            seed=seed,
            data_dir=data_dir,
            column=column,
            encoding=encoding,
            skip_bad_rows=skip_bad_rows,
            gin_file=["relations/unifiedqa.gin", *(gin_file or ())],
            gin_bindings=gin_bindings,
        )
        return
    flags = options.flags(
        gin_file,
        gin_bindings,
        MIXTURE_OR_TASK_NAME=data,
        MODEL_DIR=out,
        GLOVE_PATH=glove,
        VECTORS_FROM=vectors_from,
        TRAIN_STEPS=steps,
        BATCH_SIZE=batch_size,
        RANDOM_SEED=seed,
        COLUMNS=column,
        ENCODING=encoding,
        SKIP_BAD_ROWS=skip_bad_rows,
        DATA_DIR=data_dir,
    )
    config = for_reader(model, flags)
    loop.train(lambda: ReaderJob(config), config.schedule)


@app.command()
def evaluate(
    data: Annotated[list[str], typer.Argument(help="Tasks, mixtures or files.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="For results, predictions and a report.")],
    model: options.Model = None,
    split: Annotated[str | None, typer.Option(help="Default: test, or SQuAD's validation.")] = None,
    limit: options.Limit = None,
    overwrite: options.Overwrite = False,
    data_dir: options.DataDir = None,
    column: options.Columns = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Levy's precision, recall and F1, and accuracy: in all, and for each relation.

    The same command again resumes, and `uqa compare` takes the folder.

    Example: uqa relations evaluate uwre_challenge --model runs/bidaf --out scores/bidaf
    """
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.relations import evaluation, report
    from unifiedqa_v2.settings.commands import for_evaluation

    flags = options.flags(
        gin_file,
        gin_bindings,
        MIXTURE_OR_TASK_NAME=data,
        CHECKPOINT_PATH=model,
        EVAL_OUTPUT_DIR=out,
        EVAL_SPLIT=split,
        EVAL_LIMIT=limit,
        COLUMNS=column,
        ENCODING=encoding,
        SKIP_BAD_ROWS=skip_bad_rows,
        DATA_DIR=data_dir,
    )
    config = for_evaluation(flags, overwrite=overwrite)
    with resumable():
        summary = evaluation.evaluate(config)
    if summary:
        report.show_evaluation(summary, user_path(out))


@app.command()
def grid(
    out: Annotated[str, typer.Option(metavar="DIR", help="For the runs, tables and figures.")],
    model: Annotated[
        list[str] | None,
        typer.Option(help="A further model to score as it is, such as v2-base. Repeatable."),
    ] = None,
    data_dir: options.DataDir = None,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Train and evaluate all behind Tables 1-4 and Figures 2-3. The same command again resumes.

    Example: uqa relations grid --gin_file=relations/cpu.gin --model v2-small --out grid
    """
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.relations.grid import findings, runs
    from unifiedqa_v2.settings.commands import for_reader

    def configure(reader: str, macros: dict[str, object]) -> ReaderTraining:
        return for_reader(reader, options.flags(gin_file, gin_bindings, **macros))

    folder = user_path(out)
    findings.check_owned(folder)
    planned = runs.Grid(out=folder, data_dir=data_dir, configure=configure, others=model or ())
    findings.write_findings(planned.run(), folder)


@app.command()
def extract(
    entities: Annotated[str, typer.Argument(help="Rows of entity and text: CSV, TSV or JSON.")],
    relations: Annotated[
        str,
        typer.Option(metavar="FILE", help="Rows of relation and template, with XXX as the entity."),
    ],
    model: options.Model = None,
    documents: options.Documents = None,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Appears only once it is complete.")
    ] = None,
    form: Annotated[
        Form | None, typer.Option("--format", help="Default: csv for an --output named so.")
    ] = None,
    by_sentence: Annotated[
        bool, typer.Option("--by-sentence", help="Ask each sentence apart, to find more values.")
    ] = False,
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Leave out values below.")] = 0,
    check: Annotated[
        bool, typer.Option(help="Have Flan confirm doubtful values with a second question.")
    ] = True,
    column: options.Columns = None,
    encoding: options.Encoding = None,
    skip_bad_rows: options.SkipBadRows = False,
    gin_file: options.GinFiles = None,
    gin_bindings: options.GinBindings = None,
) -> None:
    """Write the values of relations that the texts hold, with scores and offsets.

    Example: uqa relations extract people.csv --relations relations.csv --model v2-base

    Example: uqa relations extract names.csv --relations r.csv --model v2-base --documents notes/
    """
    check_output(output, [entities, relations, *(gin_file or ())])
    from unifiedqa_v2.datasets.user_files.source import can_read_twice
    from unifiedqa_v2.relations.extraction import inputs
    from unifiedqa_v2.relations.extraction.facts import write_facts
    from unifiedqa_v2.settings.commands import for_answering

    flags = options.flags(
        gin_file,
        gin_bindings,
        CHECKPOINT_PATH=model,
        COLUMNS=column,
        ENCODING=encoding,
        SKIP_BAD_ROWS=skip_bad_rows,
    )
    config, total = for_answering(flags), None
    # Beside documents, `text` is theirs.
    of_documents = ("text",) if documents else ()
    files = config.files.only(config.files.columns.keys() - of_documents)
    templates = inputs.read_relations(relations, files)
    read = functools.partial(inputs.read_entities, entities, files, needs_text=not documents)
    # A bad row should show before the work begins.
    if can_read_twice(entities):
        total = sum(1 for _ in read())
    index = index_documents(documents, config.files.only(of_documents), output)

    from unifiedqa_v2.relations.extraction import voting
    from unifiedqa_v2.runtime import hosts, sharing, startup

    startup.start()
    as_csv = form == Form.CSV if form else (output or "").lower().endswith(".csv")
    with opened(output if hosts.is_lead() else os.devnull) as file:
        shared = map(inputs.Entity._make, sharing.share(read()))
        rows = inputs.with_progress(shared, total, shown=not file.isatty())
        facts = voting.extract(
            _load_answerer(config),
            rows,
            templates,
            documents=index,
            by_sentence=by_sentence,
            min_score=min_score,
            check=check,
        )
        hosts.together(lambda: write_facts(facts, file, as_csv, with_source=bool(documents)))


def _load_answerer(config: AnswerConfig) -> Answerer:
    from unifiedqa_v2.locations import user_path
    from unifiedqa_v2.relations.models.reader import Reader, reader_run

    path = user_path(config.model)
    return announced(Reader.load(path)) if reader_run(path) else load_model(config)
