"""Each command's settings, from its gin files, its `--gin.` flags, and its own flags as macros.

Imports wait for the command that needs them, since `uqa answer` should start at once.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.datasets.user_files.settings import ColumnNames, FileSettings
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.locations import user_path
from unifiedqa_v2.model.config import Lengths, T5Config
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.lora import TARGETS, Lora
from unifiedqa_v2.settings.gin_files import Flags, Settings
from unifiedqa_v2.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from unifiedqa_v2.evaluation.config import EvalConfig
    from unifiedqa_v2.relations.training.config import ReaderTraining
    from unifiedqa_v2.training.config import TrainConfig

_COMMON = (Selection, Overrides, T5Config)
# One gin file may serve all the commands for T5, and so set what any of these folders do.
_T5_FOLDERS = ("runs", "models", "recipes")


class AnswerConfig(NamedTuple):
    model: str
    # None: the model's own.
    lengths: Lengths | None
    overrides: Overrides
    template: str | None
    min_score: float
    files: FileSettings


def for_answering(flags: Flags) -> AnswerConfig:
    settings = Settings("runs/infer.gin", flags, _COMMON, _T5_FOLDERS)
    model = _model(settings)
    files = settings.build(Selection, names=(), remembered_columns=_columns_of_run(model))
    keep = settings.macro("KEEP_COLUMNS", Sequence[str])
    return AnswerConfig(
        model=model,
        lengths=_lengths(settings),
        overrides=settings.build(Overrides),
        template=settings.macro("TEMPLATE", str | None),
        min_score=settings.macro("MIN_SCORE", int | float),
        files=dataclasses.replace(files.file_settings(), keep=keep, with_answers=False),
    )


def for_evaluation(flags: Flags, *, overwrite: bool) -> EvalConfig:
    from unifiedqa_v2.evaluation.config import EvalConfig

    if flags.macros.get("MIXTURE_OR_TASK_NAME"):
        # What a gin file leaves out of its own mixture does not apply to the tasks named here.
        flags = flags._replace(bindings=["WITHOUT_TASKS=()", *flags.bindings])
    # A run's config.gin binds the classes of training, to no effect here.
    classes = [*_COMMON, EvalConfig, *(_training_classes() if flags.files else ())]
    settings = Settings("runs/eval.gin", flags, classes, _T5_FOLDERS)
    if not settings.macro("EVAL_OUTPUT_DIR", str | None):
        raise UserError("name a folder for the results with --out")
    model = _model(settings)
    config = settings.build(
        EvalConfig,
        model=model,
        lengths=_lengths(settings),
        overrides=settings.build(Overrides),
        data=settings.build(Selection, remembered_columns=_columns_of_run(model)),
        overwrite=overwrite,
    )
    return _without_catalogue(config)


def for_training(flags: Flags) -> TrainConfig:
    return _training(flags)[1]


def for_planning(flags: Flags) -> TrainConfig:
    """Needs an architecture, and neither a run folder nor data."""
    macros = {"MODEL_DIR": "-", "MIXTURE_OR_TASK_NAME": "-", **flags.macros}
    settings, config = _training(flags._replace(macros=macros))
    if not config.architecture:
        raise UserError("name the model's size with --gin_file=models/SIZE.gin")
    rows = config.batch_size or settings.macro("RECIPE_BATCH_SIZE", int)
    return dataclasses.replace(config, batch_size=rows)


def for_reader(reader: str | None, flags: Flags) -> ReaderTraining:
    """`reader` is None where the gin files describe one."""
    from unifiedqa_v2.relations.models.config import READERS, ReaderConfig
    from unifiedqa_v2.relations.training.config import Optimisation, ReaderTraining
    from unifiedqa_v2.training.job import Schedule

    flags = flags._replace(files=[*([f"relations/{reader}.gin"] if reader else []), *flags.files])
    classes = [Selection, ReaderTraining, ReaderConfig, Optimisation, Schedule]
    settings = Settings("relations/train.gin", flags, classes, shared_with=())
    if "ARCHITECTURE" not in settings:
        raise UserError(f"give --model one of {', '.join(READERS)}, or a UnifiedQA model")
    return settings.build(
        ReaderTraining,
        schedule=settings.build(Schedule, gin_text=settings.text),
        model=settings.build(ReaderConfig),
        optimisation=settings.build(Optimisation),
        data=settings.build(Selection),
    )


def _training(flags: Flags) -> tuple[Settings, TrainConfig]:
    train_config, schedule, hyperparameters = classes = _training_classes()
    settings = Settings("runs/train.gin", flags, [*_COMMON, *classes], _T5_FOLDERS)
    has_size = any(field.name.upper() in settings for field in dataclasses.fields(T5Config))
    config: TrainConfig = settings.build(
        train_config,
        schedule=settings.build(schedule, gin_text=settings.text),
        architecture=settings.build(T5Config) if has_size else None,
        data=settings.build(Selection),
        lengths=_lengths(settings) or Lengths(),
        hyperparameters=settings.build(hyperparameters),
        lora=_lora(settings),
        overrides=settings.build(Overrides),
    )
    return settings, _without_catalogue(config)


def _lora(settings: Settings) -> Lora | None:
    rank, alpha = (
        settings.macro("LORA_RANK", int | None),
        settings.macro("LORA_ALPHA", float | None),
    )
    targets = settings.macro("LORA_TARGETS", Sequence[str])
    if rank is not None:
        return Lora(
            rank=rank, alpha=2.0 * rank if alpha is None else alpha, targets=targets or TARGETS
        )
    if alpha is not None or targets:
        raise UserError("LORA_ALPHA and LORA_TARGETS need --lora-rank")
    return None


def _training_classes() -> Sequence[type]:
    from unifiedqa_v2.training import config, hyperparameters, job

    return config.TrainConfig, job.Schedule, hyperparameters.Hyperparameters


def _model(settings: Settings) -> str:
    for name in ("CHECKPOINT_PATH", "MODEL_DIR", "INITIAL_CHECKPOINT_PATH"):
        if chosen := settings.macro(name, str | None):
            return chosen
    raise UserError("name a model with --model")


def _columns_of_run(model: str) -> ColumnNames | None:
    run = RunFolder.containing(user_path(model))
    return run.settings().get("Selection.columns") if run else None


def _lengths(settings: Settings) -> Lengths | None:
    if (given := settings.macro("TASK_FEATURE_LENGTHS", Mapping[str, int] | None)) is None:
        return None
    if given.keys() != {"inputs", "targets"}:
        raise UserError("TASK_FEATURE_LENGTHS must be like {'inputs': 512, 'targets': 100}")
    return Lengths(**given)


def _without_catalogue[Config: (TrainConfig, EvalConfig)](config: Config) -> Config:
    """The catalogue is read directly, which needs no TensorFlow."""
    others = [module for module in config.task_modules if module != "unifiedqa_v2.tasks"]
    return dataclasses.replace(config, task_modules=others)
