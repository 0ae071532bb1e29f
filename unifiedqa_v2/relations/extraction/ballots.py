"""Which passages are read for each relation of each entity."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.answering.retrieval import Index, by_shared_terms
from unifiedqa_v2.datasets.sentences import sentence_spans
from unifiedqa_v2.qa.example import PLACEHOLDER
from unifiedqa_v2.relations.extraction.inputs import Entity
from unifiedqa_v2.relations.extraction.subjects import Subjects, names

# For each relation. Every passage that is read is one more chance of a false value.
_MOST_PASSAGES = 3

_log = logging.getLogger(__name__)


class Ballot(NamedTuple):
    """One relation of one entity, put to one passage."""

    number: int
    entity: Entity
    relation: str
    # One for each of the relation's templates.
    questions: Sequence[str]
    passage: Passage
    # Whether the entity's name is in the passage, or in the text or document around it.
    is_named: bool
    # Tells the model whom a document's passage is about, where the passage does not.
    title: str


def make_ballots(
    entities: Iterable[Entity],
    relations: Mapping[str, Sequence[str]],
    documents: Index | None,
    by_sentence: bool,
) -> Iterator[Ballot]:
    subjects = Subjects(documents) if documents else None
    absent, first_absent = 0, ""
    for number, entity in enumerate(entities):
        if has_text := bool(entity.text.strip()):
            passages, is_named = [Passage(entity.text)], names(entity.text, entity.name)
        elif subjects:
            passages, is_named = subjects.passages(entity.name), True
            if not passages:
                absent, first_absent = absent + 1, first_absent or entity.name
        else:
            continue
        for relation, templates in relations.items():
            questions = [template.replace(PLACEHOLDER, entity.name) for template in templates]
            for whole in _most_relevant(passages, templates):
                title = "" if has_text or names(whole.text, entity.name) else entity.name
                for passage in _sentences(whole) if by_sentence else [whole]:
                    yield Ballot(number, entity, relation, questions, passage, is_named, title)
    if absent:
        _log.warning("No document names %d of the entities, such as %r", absent, first_absent)


def _most_relevant(passages: list[Passage], templates: Sequence[str]) -> list[Passage]:
    """Ties go to the earlier passage, since a text tends to open with its subject's main facts."""
    if len(passages) <= _MOST_PASSAGES:
        return passages
    hits = by_shared_terms(passages, " ".join(templates).replace(PLACEHOLDER, " "))
    return [hit.passage for hit in hits[:_MOST_PASSAGES]]


def _sentences(passage: Passage) -> Iterator[Passage]:
    for start, end in sentence_spans(passage.text):
        yield Passage(passage.text[start:end], passage.source, passage.start + start)
