"""Finds the passages that bear on a question, with tantivy's BM25."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import tantivy

from unifiedqa_v2.answering.passages import Passage
from unifiedqa_v2.answering.terms import analyzer, composed, terms

_HEADING = re.compile(r"^#{1,6} (.{1,200})", re.MULTILINE)
# The writer needs at least 15 MB. With one thread, equal scores always come in the same order.
_WRITER_BYTES, _WRITER_THREADS = 200_000_000, 1
# BM25 can learn nothing of how rare a term is from so few, and an index takes 10 ms to make.
_FEW_PASSAGES = 4


class Document(NamedTuple):
    whole: Passage
    title: str = ""


class Hit(NamedTuple):
    # The passage's place among all, which are in the order of their documents.
    number: int
    passage: Passage
    relevance: float


class Index:
    """In memory. Safe to search from several threads."""

    def __init__(self, documents: Iterable[Document]) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_text_field("text", tokenizer_name="terms", index_option="freq")
        builder.add_unsigned_field("number", stored=True)
        self._schema = builder.build()
        index = tantivy.Index(self._schema)
        index.register_tokenizer("terms", analyzer())
        index.config_reader("manual")
        writer = index.writer(_WRITER_BYTES, _WRITER_THREADS)
        self.passages: list[Passage] = []
        for whole, title in documents:
            heading = ""
            for passage in whole.split():
                # A passage often leaves its subject to the title, or to the heading above it.
                entry = tantivy.Document(text=composed(f"{title}\n{heading}\n{passage.text}"))
                entry.add_unsigned("number", len(self.passages))
                writer.add_document(entry)
                self.passages.append(passage)
                *_, heading = heading, *_HEADING.findall(passage.text)
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def search(self, question: str, most: int) -> list[Hit]:
        """Best first. None where no passage shares a term with the question."""
        clauses = [
            (tantivy.Occur.Should, tantivy.Query.term_query(self._schema, "text", term, "freq"))
            for term in dict.fromkeys(terms(question))
        ]
        found = self._searcher.search(tantivy.Query.boolean_query(clauses), most, count=False)
        scores = {self._searcher.doc(place)["number"][0]: score for score, place in found.hits}
        return [Hit(number, self.passages[number], score) for number, score in scores.items()]


def search_context(context: tuple[Passage, ...], question: str, most: int) -> list[Hit]:
    """Best first, and never none: where nothing matches, the first passages."""
    split = itertools.chain.from_iterable(whole.split() for whole in context)
    first = list(itertools.islice(split, max(most, _FEW_PASSAGES + 1)))
    hits = _index_of(context).search(question, most) if len(first) > _FEW_PASSAGES else []
    return hits or by_shared_terms(first, question)[:most]


def by_shared_terms(passages: Sequence[Passage], question: str) -> list[Hit]:
    wanted = set(terms(question))
    hits = (Hit(n, x, 1 + len(wanted.intersection(terms(x.text)))) for n, x in enumerate(passages))
    return sorted(hits, key=lambda hit: -hit.relevance)


# The questions about one text usually follow each other.
@functools.lru_cache(maxsize=4)
def _index_of(context: tuple[Passage, ...]) -> Index:
    return Index(map(Document, context))
