"""What a run of T5 starts from: its own folder, a checkpoint, or random weights."""

import dataclasses
import itertools
import logging
import unicodedata
from typing import Any, NamedTuple

from etils import epath

from unifiedqa_v2.datasets.sources import Source, is_file
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.model.config import T5Config
from unifiedqa_v2.model.formats import hub
from unifiedqa_v2.model.formats.run import describe_base, open_base
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.loading import RELEASED, open_model
from unifiedqa_v2.model.lora import Lora
from unifiedqa_v2.model.new_pieces import extended, with_room, with_vocabulary
from unifiedqa_v2.model.vocabulary import VOCABULARY_FILE, Vocabulary
from unifiedqa_v2.qa.example import NO_ANSWER
from unifiedqa_v2.qa.templates import CASED, UNIFIEDQA, Template, template_named
from unifiedqa_v2.training.adapters import check_can_go_on
from unifiedqa_v2.training.config import TrainConfig

_log = logging.getLogger(__name__)


class InitialModel(NamedTuple):
    architecture: T5Config
    vocabulary: Vocabulary
    template: Template
    # The weights to start from, if they are needed.
    stored: StoredModel | None
    # The manifest's fields that name them.
    origin: dict[str, Any]
    # The manifest of the run to resume, if there is one.
    resumed: dict[str, Any] | None
    # With LoRA, the frozen weights.
    base: StoredModel | None = None


def find_model(config: TrainConfig, *, download: bool = True) -> InitialModel:
    origin: dict[str, Any] = {
        "kind": "t5",
        "initial_checkpoint": _origin(config.initial_checkpoint),
    }
    lora = {"lora": config.lora and dataclasses.asdict(config.lora)}
    before = config.schedule.run.manifest_to_resume(origin | lora)
    stored, vocabulary_path = None, config.vocabulary_path
    if before:
        # A run that resumes has its own vocabulary and weights, and needs its first ones no more.
        architecture = config.architecture or T5Config(**before["model"])
        vocabulary = _vocabulary(vocabulary_path or config.schedule.run.path / VOCABULARY_FILE)
        architecture = architecture if vocabulary_path else with_room(architecture, vocabulary)
    elif config.initial_checkpoint:
        stored = open_model(config.initial_checkpoint, download=download)
        architecture = _agreed_architecture(config, stored)
        vocabulary = _vocabulary(vocabulary_path) if vocabulary_path else stored.vocabulary
    elif config.architecture:
        architecture, vocabulary = config.architecture, _vocabulary(vocabulary_path)
    else:
        raise UserError("name a model with --model, or add --gin_file=models/SIZE.gin")
    vocabulary.check_fits(architecture.vocab_size)
    own = before["template"] if before else getattr(stored, "template", None)
    template = template_named(config.template or own)
    initial = InitialModel(architecture, vocabulary, template, stored, origin, before)
    return _with_base(initial, config, config.lora) if config.lora else initial


def _with_base(initial: InitialModel, config: TrainConfig, lora: Lora) -> InitialModel:
    if initial.resumed:
        base, described = open_base(config.schedule.run, open_model), initial.resumed["base"]
    elif stored := initial.stored:
        check_can_go_on(lora, stored)
        base = stored.adapter.base if stored.adapter else stored
        # `uqa check` leaves the weights on the Hub, and writes no manifest.
        described = {} if base.bytes_to_download else describe_base(base)
    else:
        raise UserError("LoRA adapts a trained model; name one with --model")
    origin = initial.origin | {"lora": dataclasses.asdict(lora), "base": described}
    return initial._replace(base=base, origin=origin)


def fitted_to_data(initial: InitialModel, config: TrainConfig) -> InitialModel:
    """Gives a new run a template and a vocabulary in which its files' answers can be written."""
    if initial.resumed:
        return initial
    own_text = [] if config.task_modules else _own_text(config)
    template = (
        initial.template if config.template else _template(initial.template, config, own_text)
    )
    if config.vocabulary_path or not template.keeps_case:
        return initial._replace(template=template)
    vocabulary = _with_characters_of(own_text, initial.vocabulary)
    if config.lora:
        # The embedding is frozen, so a new piece keeps the vector of the sentinel that it replaces.
        if (missing := len(vocabulary.processor) - initial.architecture.vocab_size) > 0:
            raise UserError(
                f"your files have {missing} more unknown characters than the frozen embedding has "
                "room for; train without --lora-rank, or start from a model that knows their script"
            )
        return initial._replace(vocabulary=vocabulary, template=template)
    return initial._replace(
        architecture=with_room(initial.architecture, vocabulary),
        vocabulary=vocabulary,
        template=template,
        stored=initial.stored and with_vocabulary(initial.stored, vocabulary),
    )


def _own_text(config: TrainConfig) -> list[Source]:
    """The user's files, except those that come laid out."""
    files = dataclasses.replace(config.data, names=[*filter(is_file, config.data.names)])
    return [source for source in files.sources("train") if not next(source.examples()).laid_out]


def _template(own: Template, config: TrainConfig, own_text: list[Source]) -> Template:
    # Tokens from seqio, and rows that come laid out, teach UnifiedQA's layout to any model.
    if config.task_modules or (all(map(is_file, config.data.names)) and not own_text):
        return UNIFIEDQA
    return CASED if own_text and not own.keeps_case else own


def _with_characters_of(sources: list[Source], vocabulary: Vocabulary) -> Vocabulary:
    """So that what the files teach can come back as it was written."""
    read, written = set[str](), set[str]()
    for example in itertools.chain.from_iterable(source.examples() for source in sources):
        for text in (example.question, example.title, example.context, *example.options):
            read.update(unicodedata.normalize("NFC", text))
        for answer in set(example.answers) - {NO_ANSWER}:
            written.update(unicodedata.normalize("NFC", answer))
    larger = extended(vocabulary, read, written)
    if added := len(larger.processor) - len(vocabulary.processor):
        _log.info("Adding %d characters of your data to the vocabulary", added)
    return larger


def _origin(checkpoint: str | None) -> str | None:
    """One spelling for a model's name, which holds even once its folder is gone."""
    return checkpoint and RELEASED.get(checkpoint, str(epath.Path(checkpoint)))


def _vocabulary(path: epath.PathLike | None) -> Vocabulary:
    return Vocabulary.read(path) if path else hub.standard_vocabulary()


def _agreed_architecture(config: TrainConfig, initial: StoredModel) -> T5Config:
    for name, wanted in dataclasses.asdict(config.architecture or initial.config).items():
        if wanted != (found := getattr(initial.config, name)):
            raise UserError(
                f"the gin files say {name} is {wanted}, but in {config.initial_checkpoint} it is "
                f"{found}; leave out the model's gin file to use the checkpoint's architecture"
            )
    return initial.config
