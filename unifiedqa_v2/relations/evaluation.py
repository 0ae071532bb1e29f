"""Levy's scores for a model on examples, in all and for each relation."""

import collections
import contextlib
import dataclasses
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from etils import epath

from unifiedqa_v2.datasets.sources import Source
from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import results as evaluations
from unifiedqa_v2.evaluation.folder import check_writable
from unifiedqa_v2.inference.answers import Answer
from unifiedqa_v2.qa.example import Example
from unifiedqa_v2.qa.metrics.levy import Tally
from unifiedqa_v2.relations.answering import Answerer
from unifiedqa_v2.relations.report import REPORT_FILE
from unifiedqa_v2.runtime import hosts, startup
from unifiedqa_v2.runtime.progress import progress
from unifiedqa_v2.storage import outputs
from unifiedqa_v2.storage.files import drafting, open_binary, write_whole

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
    load: Callable[[], Answerer], name: str, sources: Sequence[Source], out: epath.Path
) -> dict[str, Any]:
    """Gives the results. They and the predictions replace earlier ones only when all are done."""
    if (out / evaluations.RESULTS_FILE).exists():
        raise UserError(f"{out} holds the predictions of `uqa evaluate`: choose another --out")
    totals = [*map(_count_labelled, sources)]
    startup.start()
    if lead := hosts.is_lead():
        check_writable(out)
        files = (evaluations.predictions_path(out, source.name).name for source in sources)
        names = [REPORT_FILE, *(f"{evaluations.PREDICTIONS}/{file}" for file in files)]
        outputs.check_manifest(out, RESULTS_FILE, "tasks", names, "uqa relations evaluate")
    model, tasks = load(), {}
    with contextlib.ExitStack() as drafts:
        for source, total in zip(sources, totals, strict=True):
            if lead:
                path = evaluations.predictions_path(out, source.name)
                path.parent.mkdir(parents=True, exist_ok=True)
                tallies = _record(model, source, total, drafts.enter_context(drafting(path)))
            else:
                tallies = tally(model, source.examples())
            data = {"split": source.split, "data": source.fingerprint()}
            tasks[source.name] = data | tallies.to_json()
    results = {"format_version": FORMAT_VERSION, "model": name, "tasks": tasks}
    if lead:
        write_whole(out / RESULTS_FILE, json.dumps(results, indent=2).encode())
    return results


def _count_labelled(source: Source) -> int:
    """Reads every example, so that a bad row shows before the model loads."""
    counts = collections.Counter(bool(example.answers) for example in source.examples())
    if not counts[True]:
        raise UserError(f"{source.name} has no gold answers to score against")
    if counts[False]:
        _log.warning("%s: %d questions have no gold, and are left out", source.name, counts[False])
    return counts[True]


def _record(model: Answerer, source: Source, total: int, path: epath.Path) -> Tallies:
    done, cut = itertools.count(1), 0
    with open_binary(path, "wb") as file, progress(source.name, total) as show:

        def record(example: Example, answer: Answer) -> None:
            nonlocal cut
            row = {key: getattr(example, key) for key in ("id", "relation", "question", "answers")}
            row |= {"prediction": answer.answer, "score": answer.score}
            file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
            cut += answer.cut
            show(next(done), "")

        tallies = tally(model, source.examples(), record)
    if cut:
        _log.warning("%s: %d questions were too long to read whole", source.name, cut)
    return tallies
