"""The model as a user meets it: questions in, answers out."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from unifiedqa_v2.answering import choices
from unifiedqa_v2.answering.answers import Answer
from unifiedqa_v2.answering.combining import Combiner
from unifiedqa_v2.answering.documents import Paths, index_of, list_documents
from unifiedqa_v2.answering.readings import TOKENISED_AT_ONCE, Planner, Purpose, Reading
from unifiedqa_v2.answering.retrieval import Index
from unifiedqa_v2.answering.tokens import input_tokens
from unifiedqa_v2.datasets.user_files import examples_from_rows
from unifiedqa_v2.datasets.user_files.choices import read_choices
from unifiedqa_v2.datasets.user_files.settings import ColumnNames, FileSettings, column_names
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.inference.backend import Generation
from unifiedqa_v2.inference.engine import Engine
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import Overrides
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.templates import Template, template_named

MAX_BEAMS = 64

Question = Example | Mapping[str, object]

_log = logging.getLogger(__name__)


class Generated(NamedTuple):
    example: Example
    text: str
    log_probability: float
    # Whether the input was longer than the model reads.
    cut: bool


class UnifiedQA:
    """Safe to use from several threads. It changes no setting of the program that hosts it."""

    def __init__(
        self, engine: Engine, vocabulary: Vocabulary, template: Template, min_score: float = 0
    ) -> None:
        self.engine = engine
        self.lengths = engine.lengths
        self.vocabulary = vocabulary
        self.template = template
        self.min_score = min_score
        self._combiner = Combiner(vocabulary, self.lengths.targets)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | StoredModel,
        *,
        lengths: Lengths | None = None,
        overrides: Overrides | None = None,
        template: str | None = None,
        min_score: float = 0,
        quantize: str | None = None,
        apart: bool = False,
    ) -> UnifiedQA:
        """Loads a model onto all devices. See `open_model` for names, and `Engine` for `apart`.

        `template` replaces the model's own. An answer that scores below `min_score` becomes None.
        `quantize` may be "int8".
        """
        if not 0 <= min_score <= 1:
            raise UserError(f"the minimum score must be from 0 to 1, not {min_score}")
        chosen = template and template_named(template)
        stored = model if isinstance(model, StoredModel) else open_model(model)
        chosen = chosen or template_named(stored.template)
        overrides = overrides or Overrides()
        overrides = dataclasses.replace(overrides, quantize=quantize or overrides.quantize)
        engine = Engine.load(stored, lengths, overrides, apart)
        return cls(engine, stored.vocabulary, chosen, min_score)

    def describe(self) -> str:
        """Such as "8 GPU (NVIDIA H100) in bfloat16, with the flan template"."""
        return f"{self.engine.describe()}, with the {self.template.name} template"

    def answer(
        self,
        question: str,
        options: Sequence[str] = (),
        context: str | Sequence[str] = "",
        *,
        title: str = "",
        format: str | None = None,
        documents: Paths | Index | None = None,
        beams: int = 1,
        best: int = 1,
    ) -> Answer:
        """`context` is a text or a list of passages. `documents` are files and folders."""
        if isinstance(options, str) and options.strip() and not _lists_options(options):
            raise UserError("the second argument is a list of options; give a passage as context=")
        if documents is not None and context:
            raise UserError("give either context= or documents=")
        row = {"question": question, "options": options, "context": context}
        row |= {"title": title, "format": format or ""}
        return self.answer_batch([row], documents=documents, beams=beams, best=best)[0]

    def answer_batch(
        self,
        questions: Iterable[Question],
        *,
        documents: Paths | Index | None = None,
        beams: int = 1,
        best: int = 1,
        columns: ColumnNames | None = None,
    ) -> list[Answer]:
        """Takes dictionaries with the columns of a user's file. Much faster than one at a time."""
        return list(
            self.answer_stream(
                questions, documents=documents, beams=beams, best=best, columns=columns
            )
        )

    def answer_stream(
        self,
        questions: Iterable[Question],
        *,
        documents: Paths | Index | None = None,
        beams: int = 1,
        best: int = 1,
        columns: ColumnNames | None = None,
    ) -> Iterator[Answer]:
        """Answers in input order. `best` above 1 adds alternatives, from at least as many beams.

        `documents` serve the questions that have no context. `columns` is as `--column`.
        """
        if not (1 <= beams <= MAX_BEAMS and 1 <= best <= MAX_BEAMS):
            raise UserError(f"beams and best must be from 1 to {MAX_BEAMS}")
        if not isinstance(documents, Index | None):
            documents = index_of(list_documents(documents))
        planned = self.plan(_as_examples(questions, columns), documents)
        warned = False
        for answer in self.answer_planned(planned, beams=beams, best=best):
            if answer.unreadable and not warned:
                warned = True
                _log.warning(
                    "The model's vocabulary lacks the script of question %s or its context. "
                    "Such questions get no answer, and are marked unreadable",
                    answer.id,
                )
            yield answer

    def plan(self, examples: Iterable[Example], documents: Index | None) -> Iterator[list[Reading]]:
        """The half of answering that needs no device: what the model is to read for each."""
        return Planner(self.vocabulary, self.template, self.lengths.inputs, documents).plan(
            examples
        )

    def answer_planned(
        self, planned: Iterable[Sequence[Reading]], *, beams: int = 1, best: int = 1
    ) -> Iterator[Answer]:
        readings = (x._replace(number=n) for n, own in enumerate(planned) for x in own)
        outputs = self.engine.run(
            readings,
            beams=max(beams, best),
            candidates=self._candidates,
            needs_text=lambda reading: reading.purpose == Purpose.ANSWER,
        )
        for _, own in itertools.groupby(outputs, key=lambda output: output.input.number):
            yield self._combiner.answer([*own], best, self.min_score)

    def generate(self, questions: Iterable[Question]) -> Iterator[Generated]:
        """The raw text for each question as the paper gets it: greedily, with long inputs cut."""
        for item, [best], _, _, cut in self.engine.run(self._whole(questions)):
            text = self.vocabulary.decode(best.tokens)
            yield Generated(item.example, text, best.log_probability, cut)

    def score_options(self, questions: Iterable[Question]) -> Iterator[list[float]]:
        """The log-likelihood of each option, or under Flan's template of its letter."""

        def options(items: list[Reading], _: object) -> list[list[list[int]]]:
            target, examples = self.template.target_text, (item.example for item in items)
            return self._encode([[target(x, option) for option in x.options] for x in examples])

        outputs = self.engine.run(self._whole(questions), beams=0, candidates=options)
        return (output.log_likelihoods.tolist() for output in outputs)

    def _whole(self, questions: Iterable[Question]) -> Iterator[Reading]:
        examples = _as_examples(questions)
        while some := list(itertools.islice(examples, TOKENISED_AT_ONCE)):
            encoded = input_tokens(some, self.vocabulary, self.template, self.lengths.inputs)
            yield from (Reading(x, self.template, t) for x, t in zip(some, encoded, strict=True))

    def _candidates(
        self, items: list[Reading], generations: list[list[Generation]]
    ) -> list[list[list[int]]]:
        texts = [*map(self._combiner.to_score, items, generations, strict=True)]
        return [*map(choices.without_ends, texts, self._encode(texts), strict=True)]

    def _encode(self, texts: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """In one call, since each starts threads."""
        sequences = iter(self.vocabulary.encode([text for row in texts for text in row]))
        return [[next(sequences) for _ in row] for row in texts]


def _lists_options(text: str) -> bool:
    """As a file's cell may, such as "wood|iron"."""
    try:
        return len(read_choices(text).texts) > 1
    except UserError:
        return False


def _as_examples(
    questions: Iterable[Question], columns: ColumnNames | None = None
) -> Iterator[Example]:
    settings = FileSettings(columns=column_names(columns), with_answers=False)
    return examples_from_rows(questions, settings)
