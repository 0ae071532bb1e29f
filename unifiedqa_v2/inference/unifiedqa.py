"""The model as a user meets it: questions in, answers out."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from unifiedqa_v2.datasets.user_files import example_from_row
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.inference import answers
from unifiedqa_v2.inference.answers import Answer
from unifiedqa_v2.inference.batching import ROUND_INPUTS, ROUND_TOKENS, Encoded, encode_in_groups
from unifiedqa_v2.inference.beams import beam_search
from unifiedqa_v2.inference.decoder import Generation
from unifiedqa_v2.inference.greedy import greedy
from unifiedqa_v2.inference.programs import Programs
from unifiedqa_v2.inference.scoring import log_likelihoods
from unifiedqa_v2.inference.windows import windows
from unifiedqa_v2.model import devices
from unifiedqa_v2.model.config import Lengths
from unifiedqa_v2.model.formats.stored import StoredModel
from unifiedqa_v2.model.layout import Overrides, inference_layout
from unifiedqa_v2.model.loading import open_model
from unifiedqa_v2.model.sharding import make_mesh
from unifiedqa_v2.model.t5 import T5
from unifiedqa_v2.model.vocabulary import Vocabulary, cut
from unifiedqa_v2.qa.encoding import input_text, target_text
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.spans import SpanFinder
from unifiedqa_v2.runtime import startup

MAX_BEAMS = 64
_TOKENISED_AT_ONCE = 64

_Result = TypeVar("_Result")
Question = Example | Mapping[str, object]


class Generated(NamedTuple):
    example: Example
    text: str
    log_probability: float
    # Whether the input was longer than the model reads.
    cut: bool


class _Input(NamedTuple):
    """What the model reads once: a question, or one window of a question with a long context."""

    number: int
    example: Example
    tokens: list[int]
    offset: int = 0


class UnifiedQA:
    def __init__(self, model: T5, mesh: Mesh, vocabulary: Vocabulary, lengths: Lengths) -> None:
        self.programs = Programs(model, mesh)
        self.vocabulary = vocabulary
        self.lengths = lengths
        self._finder = SpanFinder(lambda text: vocabulary.decode(vocabulary.processor.encode(text)))

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | StoredModel,
        *,
        lengths: Lengths | None = None,
        overrides: Overrides | None = None,
    ) -> "UnifiedQA":
        """Loads a model onto all devices. See `open_model` for the names that it takes."""
        startup.join_processes()
        startup.keep_compilations()
        startup.keep_working_memory()
        stored = model if isinstance(model, StoredModel) else open_model(model)
        machine = devices.Machine.of(jax.devices())
        layout = inference_layout(stored.config, machine, overrides or Overrides())
        mesh = make_mesh(layout.mesh, jax.devices())
        t5 = T5(stored.config, stored.load(mesh, layout.execution.dtype), layout.execution)
        return cls(t5, mesh, stored.vocabulary, lengths or stored.lengths)

    def describe(self) -> str:
        """Where and how the model computes, such as "8 GPU (NVIDIA H100) in bfloat16"."""
        return f"{devices.describe_devices()} in {self.programs.dtype}"

    def answer(
        self,
        question: str,
        options: Sequence[str] = (),
        context: str = "",
        *,
        title: str = "",
        beams: int = 1,
        best: int = 1,
    ) -> Answer:
        row = {"question": question, "options": options, "context": context, "title": title}
        return self.answer_batch([row], beams=beams, best=best)[0]

    def answer_batch(
        self, questions: Iterable[Question], *, beams: int = 1, best: int = 1
    ) -> list[Answer]:
        """Takes dictionaries with the columns of a user's file. Much faster than one at a time."""
        return list(self.answer_stream(questions, beams=beams, best=best))

    def answer_stream(
        self, questions: Iterable[Question], *, beams: int = 1, best: int = 1
    ) -> Iterator[Answer]:
        """Answers in input order. `best` above 1 adds alternatives, from at least as many beams."""
        if not (1 <= beams <= MAX_BEAMS and 1 <= best <= MAX_BEAMS):
            raise UserError(f"beams and best must be from 1 to {MAX_BEAMS}")
        beams = max(beams, best)
        inputs = itertools.chain.from_iterable(map(self._windows, self._tokenise(questions)))
        results = self._run(
            inputs, lambda group, encoded: self._answer(group, encoded, beams), beams
        )
        for _, own in itertools.groupby(results, key=lambda result: result[0].number):
            yield answers.best_supported([ranked for _, ranked in own], best)

    def generate(self, questions: Iterable[Question]) -> Iterator[Generated]:
        """The raw text for each question as the paper gets it: greedily, with long inputs cut."""
        for item, [generation] in self._run(
            self._tokenise(questions), lambda _, x: self._decode(x)
        ):
            text = self.vocabulary.decode(generation.tokens)
            yield Generated(item.example, text, generation.log_probability, self._is_cut(item))

    def score_options(self, questions: Iterable[Question]) -> Iterator[list[float]]:
        """The log-likelihood of each option's text. The encoder runs once for a question."""

        def score(group: Sequence[_Input], encoded: Encoded) -> list[np.ndarray]:
            return self._score(encoded, [[*map(target_text, x.example.options)] for x in group])

        return (scores.tolist() for _, scores in self._run(self._tokenise(questions), score))

    def _tokenise(self, questions: Iterable[Question]) -> Iterator[_Input]:
        numbered = ((n, _as_example(question, n)) for n, question in enumerate(questions, 1))
        while block := list(itertools.islice(numbered, _TOKENISED_AT_ONCE)):
            encoded = self.vocabulary.encode([input_text(example) for _, example in block])
            yield from (_Input(*item, tokens) for item, tokens in zip(block, encoded, strict=True))

    def _windows(self, item: _Input) -> Iterator[_Input]:
        if not self._is_cut(item):
            yield item
            return
        for offset, part in windows(item.example, self.vocabulary, self.lengths.inputs):
            yield _Input(item.number, part, self.vocabulary.encode([input_text(part)])[0], offset)

    def _is_cut(self, item: _Input) -> bool:
        return len(item.tokens) > self.lengths.inputs

    def _run(
        self,
        inputs: Iterable[_Input],
        work: Callable[[Sequence[_Input], Encoded], Sequence[_Result]],
        beams: int = 1,
    ) -> Iterator[tuple[_Input, _Result]]:
        """Encodes the inputs, and applies `work` to groups of them. Keeps their order."""
        for items in _rounds(inputs):
            tokens = [cut(item.tokens, self.lengths.inputs) for item in items]
            results: dict[int, _Result] = {}
            with jax.set_mesh(self.programs.mesh):
                for group, encoded in encode_in_groups(self.programs, tokens, beams):
                    results.update(
                        zip(group, work([items[i] for i in group], encoded), strict=True)
                    )
            yield from ((item, results[index]) for index, item in enumerate(items))

    def _decode(self, encoded: Encoded, beams: int = 1) -> list[list[Generation]]:
        if beams > 1:
            generations = beam_search(encoded, self.lengths.targets, beams)
        else:
            generations = [[best] for best in greedy(encoded, self.lengths.targets)]
        _check_numbers([one.log_probability for row in generations for one in row])
        return generations

    def _score(self, encoded: Encoded, texts: Sequence[Sequence[str]]) -> list[np.ndarray]:
        sequences = iter(self.vocabulary.encode([text for row in texts for text in row]))
        tokens = [[cut(next(sequences), self.lengths.targets) for _ in row] for row in texts]
        scores = log_likelihoods(encoded, tokens)
        _check_numbers(np.concatenate(scores))
        return scores

    def _answer(self, group: Sequence[_Input], encoded: Encoded, beams: int) -> list[list[Answer]]:
        generations = self._decode(encoded, beams)
        texts = [[self.vocabulary.decode(one.tokens) for one in row] for row in generations]
        scored = self._score(
            encoded,
            [answers.candidates(x.example, t[0]) for x, t in zip(group, texts, strict=True)],
        )
        results = []
        for item, row, said, likelihoods in zip(group, generations, texts, scored, strict=True):
            if len(likelihoods):
                ranked = answers.choose(item.example, said[0], likelihoods)
            else:
                ranked = [
                    answers.extract(
                        item.example, text, one.log_probability, self._finder, item.offset
                    )
                    for text, one in zip(said, row, strict=True)
                ]
            results.append([dataclasses.replace(ranked[0], cut=self._is_cut(item)), *ranked[1:]])
        return results


def _check_numbers(log_probabilities: ArrayLike) -> None:
    if np.isnan(log_probabilities).any():
        raise UserError("the model's outputs are not finite, as after training that diverged")


def _as_example(question: Question, number: int) -> Example:
    if isinstance(question, Example):
        return question
    try:
        return example_from_row(question, default_id=str(number))
    except UserError as error:
        raise UserError(f"question {number}: {error}") from None


def _rounds(inputs: Iterable[_Input]) -> Iterator[list[_Input]]:
    items: list[_Input] = []
    tokens = 0
    for item in inputs:
        items.append(item)
        tokens += len(item.tokens)
        if tokens >= ROUND_TOKENS or len(items) == ROUND_INPUTS:
            yield items
            items, tokens = [], 0
    if items:
        yield items
