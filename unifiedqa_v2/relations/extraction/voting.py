"""Asks every template about every text, and lets the answers vote."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from unifiedqa_v2.answering.answers import Answer, Answerer
from unifiedqa_v2.answering.retrieval import Index
from unifiedqa_v2.qa.example import PLACEHOLDER, Example, Format
from unifiedqa_v2.qa.metrics.levy import answer_words
from unifiedqa_v2.relations.extraction.ballots import Ballot, make_ballots
from unifiedqa_v2.relations.extraction.facts import Fact
from unifiedqa_v2.relations.extraction.inputs import Entity

_Span = tuple[int, int]
_PUNCTUATION = " .,;:!?()'\"-"
# A text that never names the entity may call it "she", or may be about another. Models answer in
# both cases, but are surer in the first.
_LEAST_SCORE_UNNAMED = 0.7

_log = logging.getLogger(__name__)


def extract(
    model: Answerer,
    entities: Iterable[Entity],
    relations: Mapping[str, Sequence[str]],
    *,
    documents: Index | None = None,
    by_sentence: bool = False,
    min_score: float = 0.0,
) -> Iterator[Fact]:
    """In the order of the entities and the relations, and then best first.

    `documents` serve the entities that have no text.
    """
    asked, counted = itertools.tee(make_ballots(entities, relations, documents, by_sentence))
    answers = model.answer_stream(
        Example(
            id=ballot.entity.id,
            format=Format.EXTRACTIVE,
            question=template.replace(PLACEHOLDER, ballot.entity.name),
            context=ballot.passage.text,
            title=ballot.title,
            relation=ballot.relation,
        )
        for ballot in asked
        for template in relations[ballot.relation]
    )
    answers = _warning_of_cuts(answers)
    for (_, relation), ballots in itertools.groupby(counted, lambda b: (b.number, b.relation)):
        voters = len(relations[relation])
        facts = [f for b in ballots for f in _vote(b, [*itertools.islice(answers, voters)])]
        best: dict[object, Fact] = {}
        for fact in sorted(facts, key=lambda fact: -fact.score):
            best.setdefault(_identity(fact.value), fact)
        yield from (fact for fact in best.values() if fact.score >= min_score)


def _warning_of_cuts(answers: Iterable[Answer]) -> Iterator[Answer]:
    warned = False
    for answer in answers:
        if answer.cut and not warned:
            _log.warning("Questions are too long to read whole, first for id %s", answer.id)
            warned = True
        yield answer


def _vote(ballot: Ballot, answers: Sequence[Answer]) -> list[Fact]:
    """Each answer votes with its probability. A value must get more than "no value" does."""
    facts: dict[object, Fact] = {}
    against = 0.0
    for answer in sorted(answers, key=lambda answer: -answer.score):
        weight = answer.score / len(answers)
        texts = {
            ballot.passage.text[slice(*span)]: span for span in _spans(answer, ballot.passage.text)
        }
        spans = {_identity(text): span for text, span in texts.items() if text.strip(_PUNCTUATION)}
        # A model with nothing to say often repeats the entity.
        spans.pop(_identity(ballot.entity.name), None)
        against += 0 if spans else weight
        for identity, span in spans.items():
            fact = facts.get(identity) or _without_votes(ballot, span)
            facts[identity] = dataclasses.replace(
                fact, score=fact.score + weight, votes=fact.votes + 1
            )
    least = against if ballot.is_named else max(against, _LEAST_SCORE_UNNAMED)
    return [fact for fact in facts.values() if fact.score > least]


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
