"""From a task's or a file's questions to its token cache."""

import dataclasses
import functools
import hashlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import unifiedqa_v2
from unifiedqa_v2.answering.tokens import input_tokens
from unifiedqa_v2.datasets import cards
from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.model.config import MAX_LENGTH, Lengths
from unifiedqa_v2.model.vocabulary import Vocabulary
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.templates import Template
from unifiedqa_v2.training import option_order
from unifiedqa_v2.training.evidence import around_evidence
from unifiedqa_v2.training.token_cache import TokenCache, Tokenised, open_cache

_BLOCK_EXAMPLES = 1024

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Tokeniser:
    source: Source
    vocabulary: Vocabulary
    template: Template
    lengths: Lengths
    evidence_length: int | None = None

    def cache(self) -> TokenCache:
        return open_cache(self.source.name, self._origin(), self.lengths, self._tokenise)

    def shuffled_options(self, cache: TokenCache) -> option_order.ShuffledOptions:
        def find() -> Iterator[Tokenised]:
            indices = itertools.count()
            for rows, _ in self._blocks():
                inputs = [cache[next(indices)][0] for _ in rows]
                yield option_order.places(rows, inputs, self.vocabulary, self.template)

        origin = [*self._origin(), cache.fingerprint]
        places = open_cache(self.source.name, origin, Lengths(MAX_LENGTH, MAX_LENGTH), find)
        return option_order.ShuffledOptions(places, self.vocabulary)

    @property
    def _every_answer(self) -> bool:
        return bool(self.source.card and self.source.card.train_on_every_answer)

    def _origin(self) -> list[object]:
        encoding = [self.vocabulary.fingerprint, self.template.name, self.evidence_length]
        return [self.source.fingerprint(), self._every_answer, *encoding, _code_fingerprint()]

    def _blocks(self) -> Iterator[tuple[list[tuple[Example, str]], int]]:
        """Examples with the answer to train on, and how many had none."""
        examples, every_answer = self.source.examples(), self._every_answer
        while block := list(itertools.islice(examples, _BLOCK_EXAMPLES)):
            rows = [(x, gold) for x in block for gold in cards.training_answers(x, every_answer)]
            yield rows, sum(not example.answers for example in block)

    def _tokenise(self) -> Iterator[Tokenised]:
        _log.info("Tokenising %s", self.source.name)
        unlabelled = 0
        for rows, without_answers in self._blocks():
            unlabelled += without_answers
            examples = self._shortened(rows) if self.evidence_length else [x for x, _ in rows]
            inputs = input_tokens(examples, self.vocabulary, self.template, self.lengths.inputs)
            yield inputs, self.vocabulary.encode([self.template.target_text(*row) for row in rows])
        if unlabelled:
            message = "%s: %d questions have no answer, and are not trained on"
            _log.warning(message, self.source.name, unlabelled)

    def _shortened(self, rows: list[tuple[Example, str]]) -> list[Example]:
        most = min(self.evidence_length or MAX_LENGTH, self.lengths.inputs)
        whole = self.vocabulary.encode([self.template.input_text(x) for x, _ in rows])
        return [
            around_evidence(*row, len(tokens) - most, self.vocabulary, self.template)
            for row, tokens in zip(rows, whole, strict=True)
        ]


@functools.cache
def _code_fingerprint() -> str:
    """Covers the code between a file and its tokens, so that no change to it meets an old cache."""
    package = Path(unifiedqa_v2.__file__).parent
    patterns = [
        "answering/tokens.py",
        "qa/encoding.py",
        "qa/formats.py",
        "qa/templates.py",
        "datasets/cards.py",
        "datasets/user_files/*.py",
        "training/data.py",
        "training/evidence.py",
        "training/option_order.py",
        "training/tokenising.py",
    ]
    files = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
