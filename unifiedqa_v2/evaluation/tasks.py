"""The examples to evaluate: counted and fingerprinted before the work, then read in blocks."""

import dataclasses
import hashlib
import json
import operator
import random
from collections.abc import Container, Iterable, Iterator

from unifiedqa_v2.datasets import cards, mixtures
from unifiedqa_v2.datasets.sources import Selection, Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.predictions import metric_for
from unifiedqa_v2.evaluation.results import Data
from unifiedqa_v2.qa.example import Example

# A block is what an interruption can lose. It is about one round of the model's batching.
_BLOCK_EXAMPLES = 1024
_BLOCK_CHARACTERS = 400_000
_FIELDS = operator.attrgetter(
    "id", "format", "question", "options", "context", "title", "answers", "spaced", "laid_out"
)


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    source: Source
    # The positions of the examples to evaluate.
    chosen: Container[int]
    data: Data

    def blocks(self) -> Iterator[list[Example]]:
        """They depend on the data alone, so a resumed evaluation makes the same batches."""
        block: list[Example] = []
        characters, digest = 0, hashlib.sha256()
        for example in _pick(self.source, self.chosen):
            digest.update(text := serialise(example))
            block.append(example)
            characters += len(text)
            if len(block) == _BLOCK_EXAMPLES or characters >= _BLOCK_CHARACTERS:
                yield block
                block, characters = [], 0
        if digest.hexdigest() != self.data.data_fingerprint:
            raise UserError(f"{self.name} changed while it was being evaluated")
        if block:
            yield block


def find_sources(selection: Selection, split: str | None) -> list[Source]:
    if not selection.names:
        raise UserError("name a task, a mixture or a file to evaluate, or set MIXTURE_OR_TASK_NAME")
    if split not in (None, *cards.SPLITS):
        raise UserError(f"the split must be one of {', '.join(cards.SPLITS)}, not {split!r}")
    sources = selection.sources(split)
    if (split or selection.without) and not any(source.card for source in sources):
        raise UserError("--split and --without apply to tasks, and a file is evaluated whole")
    return sources


def survey(sources: Iterable[Source], limit: int | None) -> list[Task]:
    """Reads every example, so that a bad row shows before the model runs."""
    groups = mixtures.catalogue()
    domains = dict.fromkeys(groups["unifiedqa_v2"], "in")
    domains |= dict.fromkeys(groups["unifiedqa_out_of_domain"], "out")
    return [_survey(source, limit, domains.get(source.name, "other")) for source in sources]


def serialise(example: Example) -> bytes:
    """What a prediction and its score depend on."""
    return json.dumps(_FIELDS(example)).encode()


def _survey(source: Source, limit: int | None, domain: str) -> Task:
    card, available = source.card, sum(1 for _ in source.examples())
    chosen: range | set[int] = range(available)
    if limit is not None and limit < available:
        # Publishers order questions by passage or topic, so the first ones would not be typical.
        chosen = set(random.Random(0).sample(range(available), limit))
    digest, formats, metrics = hashlib.sha256(), set(), set()
    for example in _pick(source, chosen):
        digest.update(serialise(example))
        formats.add(str(card.format if card else example.format))
        if example.answers:
            metrics.add(metric_for(example, card))
    data = Data(
        split=source.split,
        # A score on training data must not lift the in-domain average.
        domain="other" if source.split == "train" else domain,
        format=formats.pop() if len(formats) == 1 else "mixed",
        metric="+".join(sorted(metrics)),
        paper_metric=card.paper_metric if card else None,
        examples=len(chosen),
        available=available,
        data_fingerprint=digest.hexdigest(),
    )
    usual = not card or source.split == card.eval_split
    return Task(source.name if usual else f"{source.name}.{source.split}", source, chosen, data)


def _pick(source: Source, chosen: Container[int]) -> Iterator[Example]:
    return (example for position, example in enumerate(source.examples()) if position in chosen)
