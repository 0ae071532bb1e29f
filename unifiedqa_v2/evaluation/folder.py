"""The output folder: which earlier work a command keeps, and how new work is added to it.

Predictions are saved a block at a time under `partial/`. A block's name is a hash of the model,
the settings and its examples, so only the very same work can ever find it again.
"""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterable, Sequence

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation import results as stored
from unifiedqa_v2.evaluation.bootstrap import Tally
from unifiedqa_v2.evaluation.predictions import Prediction
from unifiedqa_v2.evaluation.results import Results, Row, Setup, TaskResult
from unifiedqa_v2.evaluation.tasks import Task, serialise
from unifiedqa_v2.qa.example import SPAN_SEPARATOR, Example
from unifiedqa_v2.storage import outputs
from unifiedqa_v2.storage.files import drafting, is_remote, write_whole
from unifiedqa_v2.storage.locks import LOCK_FILE

_PARTIAL = "partial"
_WRITER = "uqa evaluate"
_REMEDY = "choose another --out, or add --overwrite"

_log = logging.getLogger(__name__)


class Folder:
    def __init__(
        self, path: epath.Path, setup: Setup, tasks: Sequence[Task], *, overwrite: bool
    ) -> None:
        """Refuses, before it changes anything, if finished results would be lost."""
        self.path = path
        has_results = (path / stored.RESULTS_FILE).exists()
        before = stored.read_results(path) if has_results else Results(setup=setup)
        new = (task.name for task in tasks if task.name not in [*before.tasks, *before.pending])
        files = (stored.predictions_path(path, name).name for name in new)
        outputs.refuse_existing(path / stored.PREDICTIONS, files, _WRITER)
        if before.setup == setup:
            outdated = _outdated(path, before, tasks, overwrite)
            self.results = dataclasses.replace(before, setup=setup)
        elif overwrite or not before.tasks:
            outdated, self.results = list(before.tasks), Results(setup=setup)
        else:
            raise UserError(f"{path} holds results {_difference(before.setup, setup)}: {_REMEDY}")

        if outdated:
            _log.info("Replacing the earlier results of %s", ", ".join(outdated))
        kept = {name: result for name, result in before.tasks.items() if name not in outdated}
        self.results.tasks = kept
        self.results.pending = [task.name for task in tasks if task.name not in kept]
        self.save()
        (path / stored.PREDICTIONS).mkdir(exist_ok=True)
        self._remove_stale_files(outdated)

    def save(self) -> None:
        stored.write_results(self.path, self.results)

    def has_block(self, task: Task, block: Sequence[Example]) -> bool:
        return self._block_path(task, block).exists()

    def add_block(self, task: Task, predictions: Sequence[Prediction]) -> None:
        path = self._block_path(task, [one.generated.example for one in predictions])
        lines = (json.dumps(_row(one), ensure_ascii=False) + "\n" for one in predictions)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, "".join(lines).encode())

    def finish(self, task: Task) -> None:
        """Joins a task's blocks into its predictions file, and adds its scores to the results."""
        scores, paper_scores = Tally(task.name), Tally(task.name)
        cut, digest = 0, hashlib.sha256()
        with (
            drafting(stored.predictions_path(self.path, task.name)) as draft,
            draft.open("wb") as file,
        ):
            for block in task.blocks():
                content, rows = self._read_block(task, block)
                file.write(content)  # type: ignore[call-overload]
                digest.update(content)
                for row in rows:
                    scores.add(row["score"])
                    paper_scores.add(row["paper_score"])
                    cut += row["cut"]
        self.results.tasks[task.name] = TaskResult(
            **vars(task.data),
            labelled=scores.count,
            cut=cut,
            score=scores.estimate(),
            paper_score=paper_scores.estimate(),
            predictions_sha256=digest.hexdigest(),
        )
        self.results.pending.remove(task.name)
        self.save()
        self._blocks_folder(task).rmtree()
        if (partial := self.path / _PARTIAL).exists() and not any(partial.iterdir()):
            partial.rmdir()

    def _remove_stale_files(self, outdated: Iterable[str]) -> None:
        stale = [stored.predictions_path(self.path, name) for name in outdated]
        if stale:
            stale.append(self.path / stored.REPORT_FILE)
        # The drafts of a command that was killed.
        stale += (self.path / stored.PREDICTIONS).glob(".*.incomplete")
        for path in stale:
            path.unlink(missing_ok=True)

    def _read_block(self, task: Task, block: Sequence[Example]) -> tuple[bytes, list[Row]]:
        path = self._block_path(task, block)
        content = path.read_bytes()
        try:
            if len(rows := [json.loads(line) for line in content.splitlines()]) == len(block):
                return content, rows
        except ValueError:
            pass
        # A power cut can leave a renamed file short.
        path.unlink()
        raise UserError(f"{path} was damaged and is removed; the same command makes it again")

    def _blocks_folder(self, task: Task) -> epath.Path:
        return self.path / _PARTIAL / stored.file_name(task.name)

    def _block_path(self, task: Task, block: Iterable[Example]) -> epath.Path:
        settings = [self.results.setup.identity(), task.data.metric, task.data.paper_metric]
        digest = hashlib.sha256(json.dumps([stored.FORMAT_VERSION, *settings]).encode())
        for example in block:
            digest.update(serialise(example))
        return self._blocks_folder(task) / f"{digest.hexdigest()[:32]}.jsonl"


def check_writable(path: epath.Path) -> None:
    """Before a model is downloaded, and without leaving a folder behind if that then fails."""
    if not is_remote(path):
        nearest = next(part for part in (path, *path.parents) if os.path.lexists(part))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise UserError(f"cannot write to {path}: {nearest} is not a writable folder")


def check_owned(path: epath.Path) -> None:
    names = (stored.REPORT_FILE, stored.PREDICTIONS, _PARTIAL, LOCK_FILE)
    outputs.check_manifest(path, stored.RESULTS_FILE, "setup", names, _WRITER)


def _outdated(
    path: epath.Path, before: Results, tasks: Sequence[Task], overwrite: bool
) -> list[str]:
    """The same model's earlier results that must go."""
    wanted, names = {task.name: task.data for task in tasks}, []
    for name, old in before.tasks.items():
        new = wanted.get(name)
        if new and any(getattr(old, key) != value for key, value in vars(new).items()):
            # A trial under --limit gives way to a larger one.
            if not (overwrite or (old.available == new.available and old.examples < new.examples)):
                same = old.data_fingerprint == new.data_fingerprint
                counts = f"{old.examples:,} then, {new.examples:,} now"
                how = "by another metric" if same else f"on other examples ({counts})"
                raise UserError(f"{path} holds results of {name} {how}: {_REMEDY}")
            names.append(name)
        elif stored.predictions_sha256(path, name) != old.predictions_sha256:
            if not (new or overwrite):
                file = stored.predictions_path(path, name)
                raise UserError(f"{file} is missing or has been changed: {_REMEDY}")
            names.append(name)
    return names


def _difference(before: Setup, now: Setup) -> str:
    if before.model_fingerprint != now.model_fingerprint:
        return f"of other weights ({before.title})"
    changed = before.identity().items() - now.identity().items()
    return "with " + " and ".join(f"{name} {value}" for name, value in sorted(changed))


def _row(prediction: Prediction) -> Row:
    generated, example = prediction.generated, prediction.generated.example
    return Row(
        id=example.id,
        prediction=generated.text,
        answers=[a.split(SPAN_SEPARATOR) if SPAN_SEPARATOR in a else a for a in example.answers],
        score=prediction.score,
        paper_score=prediction.paper_score,
        log_probability=generated.log_probability,
        cut=generated.cut,
        question=example.question,
        options=list(example.options),
        context=example.context,
    )
