"""Levy's scores for a model on examples, in all and for each relation."""

import collections
import dataclasses
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import fsspec
from etils import epath

from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.files import drafting, write_whole
from unifiedqa_v2.inference.answers import Answer
from unifiedqa_v2.model.devices import is_lead_process
from unifiedqa_v2.progress import progress
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.metrics.levy import Tally
from unifiedqa_v2.relations.answering import Answerer

FORMAT_VERSION = 1
RESULTS_FILE = "relations.json"

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Tallies:
    overall: Tally = dataclasses.field(default_factory=Tally)
    by_relation: dict[str, Tally] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(Tally)
    )

    def to_json(self) -> dict[str, Any]:
        relations = {name: own.to_json() for name, own in sorted(self.by_relation.items())}
        return self.overall.to_json() | {"relations": relations}


def tally(
    model: Answerer,
    examples: Iterable[Example],
    each: Callable[[Example, Answer], None] = lambda example, answer: None,
) -> Tallies:
    tallies = Tallies()
    asked, golds = itertools.tee(example for example in examples if example.answers)
    for example, answer in zip(golds, model.answer_stream(asked), strict=True):
        tallies.overall.add(answer.answer, example.answers)
        if example.relation:
            tallies.by_relation[example.relation].add(answer.answer, example.answers)
        each(example, answer)
    return tallies


def evaluate(
    model: Answerer, name: str, sources: Sequence[Source], out: epath.Path
) -> dict[str, Any]:
    """Writes each source's predictions, and then the results, which it also returns."""
    (out / "predictions").mkdir(parents=True, exist_ok=True)
    tasks = {source.name: _evaluate_source(model, source, out) for source in sources}
    results = {"format_version": FORMAT_VERSION, "model": name, "tasks": tasks}
    if is_lead_process():
        write_whole(out / RESULTS_FILE, json.dumps(results, indent=2).encode())
    return results


def _evaluate_source(model: Answerer, source: Source, out: epath.Path) -> dict[str, Any]:
    if not is_lead_process():
        return tally(model, source.examples()).to_json()
    path = out / "predictions" / f"{source.name.replace(os.sep, '_')}.jsonl"
    done, cut = itertools.count(1), 0
    with (
        drafting(path) as draft,
        fsspec.open(str(draft), "w", encoding="utf-8") as file,
        progress(source.name, None) as show,
    ):

        def record(example: Example, answer: Answer) -> None:
            nonlocal cut
            row = {key: getattr(example, key) for key in ("id", "relation", "question", "answers")}
            row |= {"prediction": answer.answer, "score": answer.score}
            print(json.dumps(row, ensure_ascii=False), file=file)
            cut += answer.cut
            show(next(done), "")

        tallies = tally(model, source.examples(), record)
        if not tallies.overall.rows:
            raise UserError(f"{source.name} has no gold answers to score against")
    if cut:
        _log.warning("%s: %d questions were too long to read whole", source.name, cut)
    return {"split": source.split, "data": source.fingerprint()} | tallies.to_json()
