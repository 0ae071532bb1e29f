"""Negatives that hold an answer of the right kind, but about the wrong entity."""

import collections
import dataclasses
import heapq
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

from unifiedqa_v2.qa.example import NO_ANSWER, PLACEHOLDER, Example
from unifiedqa_v2.relations.data.sampling import Rows, choose, sample, seeded_hash

# The entities kept for each relation, so that memory does not grow with the data.
_MOST_ENTITIES = 2000

_log = logging.getLogger(__name__)


def is_negative(example: Example) -> bool:
    return example.answers == (NO_ANSWER,)


def challenge_set(rows: Rows, seed: int) -> Iterator[Example]:
    """Each positive, asked about another entity of its relation from the same rows."""
    lost = 0
    for _, challenge in with_challenges(rows, seed):
        if challenge:
            yield challenge
        else:
            lost += 1
    if lost:
        _log.warning("%d positives get no challenge row: their relation has no other entity", lost)


def with_challenges(rows: Rows, seed: int) -> Iterator[tuple[Example, Example | None]]:
    """Each positive and its challenge row, which is None if its text names every other entity."""
    entities = _entities(rows(), seed)
    return ((x, _challenge(x, entities, seed)) for x in rows() if not is_negative(x))


def with_harder_negatives(rows: Rows, seed: int) -> Iterator[Example]:
    """UWRE+: a random half of the negatives are replaced by random challenge rows."""
    entities = _entities(rows(), seed)

    def challenges() -> Iterator[Example]:
        return filter(None, (_challenge(x, entities, seed) for x in rows() if not is_negative(x)))

    negatives, available = sum(map(is_negative, rows())), sum(1 for _ in challenges())
    size = min(negatives // 2, available)
    if size < negatives // 2:
        _log.warning("Only %d challenge rows can be made to replace %d", size, negatives // 2)
    harder = sample(challenges(), size, available, seed)
    replaced = iter(choose(size, negatives, seed))
    for example in rows():
        yield next(harder) if is_negative(example) and next(replaced) else example


def _entities(rows: Iterable[Example], seed: int) -> dict[str, list[str]]:
    """A random sample of each relation's entities."""

    def drawn(names: set[str]) -> list[str]:
        return heapq.nsmallest(_MOST_ENTITIES, names, lambda name: seeded_hash(seed, name))

    found: dict[str, set[str]] = collections.defaultdict(set)
    for example in rows:
        names = found[example.relation]
        names.add(example.entity)
        if len(names) == 2 * _MOST_ENTITIES:
            names.intersection_update(drawn(names))
    return {relation: drawn(names) for relation, names in found.items()}


def _challenge(
    example: Example, entities: Mapping[str, Sequence[str]], seed: int
) -> Example | None:
    names = entities[example.relation]
    first = seeded_hash(seed, example.id)
    mentioned = f"{example.entity}\n{example.context}".casefold()
    in_turn = (names[(first + offset) % len(names)] for offset in range(len(names)))
    other = next((name for name in in_turn if name.casefold() not in mentioned), None)
    return _asked_about(other, example) if other else None


def _asked_about(entity: str, example: Example) -> Example:
    return dataclasses.replace(
        example,
        id=f"{example.id}-challenge",
        question=example.template.replace(PLACEHOLDER, entity),
        entity=entity,
        answers=(NO_ANSWER,),
    )
