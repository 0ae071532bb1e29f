"""Whether a text can be about an entity, and which passages of a user's documents can."""

import functools
import re

from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.answering.retrieval import Index
from unifiedqa_v2.answering.terms import composed, terms

# As in "Mercury (planet)".
_QUALIFIER = re.compile(r"(?<=\S)\s+\([^()]*\)$")
_OPENS_WITH_PRONOUN = re.compile(r"(?:[^.!?]{0,40}?\b)?(?:s?he|his|her|its?|they|their)\b", re.I)
_REMEMBERED_TERMS = 4096


def names(text: str, entity: str) -> bool:
    """Whether the text has at least half of the name's words, as a surname is."""
    # Only Latin letters make it part of another word, as some scripts have no spaces.
    if re.search(rf"(?<![a-z]){re.escape(entity.casefold())}(?![a-z])", text.casefold()):
        return True
    wanted = _name_terms(entity)
    return 2 * len(wanted.intersection(terms(text))) >= len(wanted) > 0


class Subjects:
    """Finds the passages about an entity."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._having = functools.lru_cache(_REMEMBERED_TERMS)(self._search)

    def passages(self, entity: str) -> list[Passage]:
        """Those with the whole name in them, their heading or their title, and those that go on
        from one of these with a part of the name or a pronoun. In the documents' order."""
        every, found = self._index.passages, self._naming(entity)
        for number in sorted(found):
            for later in range(number + 1, len(every)):
                text, source, _ = every[later]
                if later in found or source != every[number].source or text.startswith("#"):
                    break
                if not (_OPENS_WITH_PRONOUN.match(text) or names(text, entity)):
                    break
                found.add(later)
        return [every[number] for number in sorted(found)]

    def _naming(self, entity: str) -> set[int]:
        name = composed(_QUALIFIER.sub("", entity))
        if words := [word for word in re.findall(r"[^\W_]+", name) if terms(word)]:
            return set.intersection(*map(self._having, words))
        # The index leaves out the commonest words, of which "The Who" is made.
        whole = re.compile(rf"(?<!\w){re.escape(entity)}(?!\w)")
        return {number for number, x in enumerate(self._index.passages) if whole.search(x.text)}

    def _search(self, word: str) -> set[int]:
        return {hit.number for hit in self._index.search(word, len(self._index.passages) + 1)}


def _name_terms(entity: str) -> set[str]:
    return set(terms(_QUALIFIER.sub("", entity)))
