"""Asks every template about every text, and lets the answers vote."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from unifiedqa_v2.answering.answers import Answer, Answerer
from unifiedqa_v2.answering.retrieval import Index
from unifiedqa_v2.answering.unifiedqa import UnifiedQA
from unifiedqa_v2.qa.example import Example, Format
from unifiedqa_v2.qa.metrics.levy import answer_words
from unifiedqa_v2.relations.extraction.ballots import Ballot, make_ballots
from unifiedqa_v2.relations.extraction.checking import Candidate, can_check, confirmed
from unifiedqa_v2.relations.extraction.facts import Fact
from unifiedqa_v2.relations.extraction.inputs import Entity

_Span = tuple[int, int]
_PUNCTUATION = " .,;:!?()'\"-"
# A text that never names the entity may call it "she", or may be about another. Models answer in
# both cases, but are surer in the first.
_LEAST_SCORE_UNNAMED = 0.7
# A batch of ballots is about one round of the engine. Readers have no engine.
_CHARACTERS_IN_A_TOKEN, _READERS_TOKENS = 3, 100_000

_log = logging.getLogger(__name__)


def extract(
    model: Answerer,
    entities: Iterable[Entity],
    relations: Mapping[str, Sequence[str]],
    *,
    documents: Index | None = None,
    by_sentence: bool = False,
    min_score: float = 0.0,
    check: bool = True,
) -> Iterator[Fact]:
    """In the order of the entities and the relations, and then best first.

    `documents` serve the entities that have no text.
    """
    ballots = make_ballots(entities, relations, documents, by_sentence)
    return decide(model, ballots, min_score=min_score, check=check)


def decide(
    model: Answerer, ballots: Iterable[Ballot], *, min_score: float = 0.0, check: bool = True
) -> Iterator[Fact]:
    candidates = _candidates(model, ballots, min_score, check and can_check(model))
    for _, own in itertools.groupby(candidates, lambda x: (x.ballot.number, x.ballot.relation)):
        best: dict[object, Fact] = {}
        for fact in sorted((x.fact for x in own), key=lambda fact: -fact.score):
            best.setdefault(_identity(fact.value), fact)
        yield from best.values()


def _candidates(
    model: Answerer, ballots: Iterable[Ballot], min_score: float, check: bool
) -> Iterator[Candidate]:
    """A batch is answered to its end before it is checked, as the processes of a job could each
    order the work of two open streams differently."""
    warned = False
    tokens = model.engine.backend.round_tokens if isinstance(model, UnifiedQA) else _READERS_TOKENS
    for batch in _batches(ballots, _CHARACTERS_IN_A_TOKEN * tokens):
        answers = [*model.answer_stream(x for ballot in batch for x in _examples(ballot))]
        if not warned and (cut := next((answer for answer in answers if answer.cut), None)):
            _log.warning("Questions are too long to read whole, first for id %s", cut.id)
            warned = True
        rest = iter(answers)
        voted = (x for b in batch for x in _vote(b, [*itertools.islice(rest, len(b.questions))]))
        wanted = [candidate for candidate in voted if candidate.fact.score >= min_score]
        yield from confirmed(model, wanted) if check else wanted


def _batches(ballots: Iterable[Ballot], characters: int) -> Iterator[list[Ballot]]:
    batch, size = [], 0
    for ballot in ballots:
        batch.append(ballot)
        size += sum(len(ballot.passage.text) + len(question) for question in ballot.questions)
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _examples(ballot: Ballot) -> Iterator[Example]:
    for question in ballot.questions:
        yield Example(
            id=ballot.entity.id,
            format=Format.EXTRACTIVE,
            question=question,
            context=ballot.passage.text,
            title=ballot.title,
            relation=ballot.relation,
        )


def _vote(ballot: Ballot, answers: Sequence[Answer]) -> list[Candidate]:
    """Each answer votes with its probability. A value must get more than "no value" does."""
    found: dict[object, Candidate] = {}
    against = 0.0
    asked = zip(answers, ballot.questions, strict=True)
    for answer, question in sorted(asked, key=lambda pair: -pair[0].score):
        weight = answer.score / len(answers)
        texts = {
            ballot.passage.text[slice(*span)]: span for span in _spans(answer, ballot.passage.text)
        }
        spans = {_identity(text): span for text, span in texts.items() if text.strip(_PUNCTUATION)}
        # A model with nothing to say often repeats the entity.
        spans.pop(_identity(ballot.entity.name), None)
        against += 0 if spans else weight
        for identity, span in spans.items():
            before = found.get(identity) or Candidate(
                _without_votes(ballot, span), ballot, question
            )
            score, votes = before.fact.score + weight, before.fact.votes + 1
            fact = dataclasses.replace(before.fact, score=score, votes=votes)
            found[identity] = before._replace(fact=fact)
    least = against if ballot.is_named else max(against, _LEAST_SCORE_UNNAMED)
    return [candidate for candidate in found.values() if candidate.fact.score > least]


def _spans(answer: Answer, passage: str) -> list[_Span]:
    """Where the passage holds the answer, or else each item of a list. None if it is made up."""
    if answer.start is not None and answer.end is not None:
        return [(answer.start, answer.end)]
    items = [*filter(str.strip, (answer.answer or "").split(", "))]
    if len(items) < 2:
        return []
    found = (re.search(rf"(?<!\w){re.escape(item)}(?!\w)", passage, re.I) for item in items)
    return [match.span() for match in found if match]


def _without_votes(ballot: Ballot, span: _Span) -> Fact:
    return Fact(
        id=ballot.entity.id,
        entity=ballot.entity.name,
        relation=ballot.relation,
        value=ballot.passage.text[slice(*span)],
        score=0.0,
        start=ballot.passage.start + span[0],
        end=ballot.passage.start + span[1],
        votes=0,
        source=ballot.passage.source,
    )


def _identity(value: str) -> object:
    """ "The Beatles" and "Beatles" are one value, but 1.5 and 15 are two."""
    return answer_words(value) or value.casefold(), *re.findall(r"-?\d+(?:\.\d+)?", value)
