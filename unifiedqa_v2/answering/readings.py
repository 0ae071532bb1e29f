"""What the model reads for a question: its whole context, or the passages that bear on it."""

import dataclasses
import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.answering.retrieval import Hit, Index, by_shared_terms, search_context
from unifiedqa_v2.answering.tokens import input_tokens, is_unreadable
from unifiedqa_v2.model.vocabulary import EOS_ID, Vocabulary
from unifiedqa_v2.qa.example import PASSAGE_SEPARATOR, Example, Format
from unifiedqa_v2.qa.templates import CASED, Template

TOKENISED_AT_ONCE = 64
# A context of more characters than this for each token is known not to fit, and is not tokenised.
_MOST_CHARACTERS_IN_A_TOKEN = 32
# With less room than this for a passage, the input is cut instead.
_FEWEST_TOKENS = 16
_MOST_PASSAGES = 8
# Of the best passage's relevance, what another needs to be read.
_RELEVANT_SHARE = 0.4


class Purpose(enum.Enum):
    ANSWER = enum.auto()
    # The likelihood of the question, given the passage of the reading before.
    RANK = enum.auto()
    # These two only keep the question's place in the stream.
    NOTHING_FOUND = enum.auto()
    UNREADABLE = enum.auto()


class Reading(NamedTuple):
    """One input of the model."""

    # Its context is `passages`, joined.
    example: Example
    template: Template
    tokens: list[int]
    passages: tuple[Passage, ...] = ()
    retrieved: bool = False
    # As a share of the best passage's.
    relevance: float = 1.0
    purpose: Purpose = Purpose.ANSWER
    # In a stream, those of one question have one number.
    number: int = 0


@dataclasses.dataclass(frozen=True)
class Planner:
    vocabulary: Vocabulary
    template: Template
    length: int
    # For the questions that have no context of their own.
    documents: Index | None = None

    def plan(self, examples: Iterable[Example]) -> Iterator[list[Reading]]:
        examples, most = iter(examples), _MOST_CHARACTERS_IN_A_TOKEN * self.length
        while some := list(itertools.islice(examples, TOKENISED_AT_ONCE)):
            templates = [*map(self._template_for, some)]
            encoded = self._tokens([_with_context(x, x.context[:most]) for x in some], templates)
            for example, template, tokens in zip(some, templates, encoded, strict=True):
                whole = Reading(example, template, tokens, _passages_of(example))
                yield self._plan(whole, len(tokens) <= self.length and len(example.context) <= most)

    def _plan(self, whole: Reading, fits: bool) -> list[Reading]:
        example, readings = whole.example, [whole]
        if self._is_unreadable(example.question, " ".join(example.options)):
            return [whole._replace(tokens=[EOS_ID], purpose=Purpose.UNREADABLE)]
        if self.documents and not (example.context or example.laid_out):
            if not (hits := self.documents.search(_query(example), _MOST_PASSAGES)):
                return [whole._replace(tokens=[EOS_ID], purpose=Purpose.NOTHING_FOUND)]
            readings = self._from_hits(whole, hits)
        elif example.context and not (fits or example.laid_out):
            hits = search_context(whole.passages, _query(example), _MOST_PASSAGES)
            readings = self._from_hits(whole, hits)
        if all(self._is_unreadable(reading.example.context) for reading in readings):
            return [whole._replace(tokens=[EOS_ID], purpose=Purpose.UNREADABLE)]
        return readings

    def _from_hits(self, whole: Reading, hits: list[Hit]) -> list[Reading]:
        """A span is sought in each passage apart. A choice is made once, from all that fit."""
        example, best = whole.example, hits[0].relevance
        if example.format_is_guessed and example.format == Format.ABSTRACTIVE:
            example = dataclasses.replace(example, format=Format.EXTRACTIVE)
        whole = whole._replace(example=example, retrieved=True)
        room = self.length - len(self._tokens([_with_context(example, ".")], [whole.template])[0])
        if room < _FEWEST_TOKENS:
            return [self._reading(whole, [hits[0].passage])]
        relevant = (hit for hit in hits if hit.relevance >= _RELEVANT_SHARE * best)
        fitting = [part for hit in relevant for part in self._fitting(hit, whole, room)]
        fitting = sorted(fitting, key=lambda part: -part[0].relevance)[:_MOST_PASSAGES]
        if example.options or example.format == Format.YES_NO:
            sizes = itertools.accumulate(size for _, size in fitting)
            chosen = [hit for (hit, _), size in zip(fitting, sizes, strict=True) if size <= room]
            chosen.sort(key=lambda hit: (hit.number, hit.passage.start))
            return [self._reading(whole, [hit.passage for hit in chosen or hits[:1]], hits[0])]
        readings = []
        for hit, _ in fitting:
            reading = self._reading(whole, [hit.passage])._replace(relevance=hit.relevance / best)
            readings.append(reading)
            if len(fitting) > 1 and (prompt := whole.template.question_prompt(hit.passage.text)):
                [tokens] = self.vocabulary.encode([prompt])
                readings.append(reading._replace(tokens=tokens, purpose=Purpose.RANK))
        return readings

    def _fitting(self, hit: Hit, whole: Reading, room: int) -> Iterator[tuple[Hit, int]]:
        """With its tokens. A passage that has too many gives way to its best parts."""
        text = hit.passage.text
        size = len(self.vocabulary.tokens(whole.template.as_read(text)))
        if size <= room or len(text) <= _FEWEST_TOKENS:
            yield hit, size
            return
        parts = list(hit.passage.split(max(_FEWEST_TOKENS, len(text) * room // size * 9 // 10)))
        ranked = by_shared_terms(parts, _query(whole.example))
        for _, part, shared in ranked:
            relevance = hit.relevance * shared / ranked[0].relevance
            yield from self._fitting(Hit(hit.number, part, relevance), whole, room)

    def _reading(self, whole: Reading, passages: list[Passage], best: Hit | None = None) -> Reading:
        example = _with_context(whole.example, PASSAGE_SEPARATOR.join(x.text for x in passages))
        # The best comes first, as the source of an answer that has no offsets.
        passages = sorted(passages, key=lambda x: bool(best and x.source != best.passage.source))
        return whole._replace(
            example=example,
            tokens=self._tokens([example], [whole.template])[0],
            passages=(*passages,),
        )

    def _template_for(self, example: Example) -> Template:
        """Lower case would make options such as CO and Co the same."""
        options = set(example.options)
        targets = {self.template.target_text(example, option) for option in options}
        return CASED if len(targets) < len(options) else self.template

    def _tokens(
        self, examples: Sequence[Example], templates: Sequence[Template]
    ) -> list[list[int]]:
        tokens = []
        for template, run in itertools.groupby(
            zip(examples, templates, strict=True), lambda x: x[1]
        ):
            tokens += input_tokens([x for x, _ in run], self.vocabulary, template, self.length)
        return tokens

    def _is_unreadable(self, *texts: str) -> bool:
        return any(is_unreadable(text, self.vocabulary) for text in texts)


def _query(example: Example) -> str:
    return " ".join([example.question, *example.options])


def _with_context(example: Example, context: str) -> Example:
    return example if context is example.context else dataclasses.replace(example, context=context)


def _passages_of(example: Example) -> tuple[Passage, ...]:
    if not (starts := example.passage_starts):
        return (Passage(example.context),) if example.context else ()
    ends = [start - len(PASSAGE_SEPARATOR) for start in starts[1:]]
    spans = itertools.zip_longest(starts, ends)
    return tuple(Passage(example.context[start:end], n) for n, (start, end) in enumerate(spans))
