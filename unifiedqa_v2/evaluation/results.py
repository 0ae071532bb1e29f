"""What an evaluation stores: `results.json`, and a file of predictions for each task."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

import pydantic
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.abstention import Abstention, analyse
from unifiedqa_v2.evaluation.bootstrap import (
    Estimate,
    MeanScore,
    count_passages,
    passage_key,
    resample_whole_set,
)
from unifiedqa_v2.evaluation.scorers import LevyScorer, Prediction, Scorer
from unifiedqa_v2.qa.metrics import levy
from unifiedqa_v2.storage.damage import reading
from unifiedqa_v2.storage.manifests import Manifest, read_manifest, write_manifest

MANIFEST = Manifest("results.json", version=1, key="setup", writer="uqa evaluate")
REPORT_FILE = "report.html"
# Levy's scores for each relation. Release 0.2.0 wrote these in place of the two above.
RELATIONS = Manifest("relations.json", version=1, key="tasks", writer="uqa relations evaluate")
RELATIONS_REPORT_FILE = "relations.html"
PREDICTIONS = "predictions"

DOMAINS = {"in": "In domain", "out": "Out of domain", "other": "Other tasks and files"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    """All that decides a prediction, besides the example. A folder holds one."""

    # These two do not count, as a model may be moved or renamed.
    model: str = dataclasses.field(compare=False)
    step: int | None = dataclasses.field(compare=False)
    model_fingerprint: str
    # These are 0 or empty where they do not apply, or are not known.
    input_length: int
    target_length: int
    dtype: str
    version: str
    template: str = ""
    min_score: float = 0
    # Tells sizes from seeds in a comparison. The fingerprint covers it already.
    parameters: int = dataclasses.field(default=0, compare=False)

    def __post_init__(self) -> None:
        # A T5's results that name no template are from when there was only one.
        if self.input_length and not self.template:
            object.__setattr__(self, "template", "unifiedqa")

    @property
    def title(self) -> str:
        return self.model if self.step is None else f"{self.model} at step {self.step:,}"

    def identity(self) -> dict[str, object]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.compare}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskData:
    """The examples that a task was evaluated on, and how they are scored."""

    # None for a file.
    split: str | None
    domain: str
    # "mixed" for a file of several formats, whose metrics are then joined by "+".
    format: str
    metric: str
    paper_metric: str | None
    # "paper" for raw text on cut inputs, or "answer" for what `uqa answer` returns.
    scored_as: str = "paper"
    examples: pydantic.PositiveInt
    # More than `examples` under --limit.
    available: int
    data_fingerprint: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Overlap:
    """How many of a task's examples have a part that is in the training data too."""

    # The same question, options and passage together: a leak.
    examples: int
    questions: int
    passages: int
    # Of the leaked examples: how many each training source holds, and the first few ids.
    sources: dict[str, int]
    first_ids: list[str]
    score_without: Estimate | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskResult(TaskData):
    labelled: int
    # Of the labelled examples, where one without a passage counts as its own. None: not recorded.
    passages: int | None = None
    cut: int
    # None without labels.
    score: Estimate | None
    paper_score: Estimate | None
    predictions_sha256: str
    # None: not checked.
    overlap: Overlap | None = None
    abstention: Abstention | None = None
    # Only for metrics of a whole set: all of them, of which the first is `score`, and that one's
    # value on each resample, by which two evaluations are compared.
    metrics: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    resamples: list[float] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        expected = bool(self.labelled), bool(self.labelled and self.paper_metric)
        if self.domain not in DOMAINS or (bool(self.score), bool(self.paper_score)) != expected:
            raise ValueError(f"contradictory result: {self}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OverlapCheck:
    """Which training data the overlap was looked for in."""

    against: str
    checked: list[str]
    unavailable: list[str]


@dataclasses.dataclass(kw_only=True)
class Results:
    setup: Setup
    tasks: dict[str, TaskResult] = dataclasses.field(default_factory=dict)
    # Tasks that the last command was asked for and has not finished.
    pending: list[str] = dataclasses.field(default_factory=list)
    overlap_check: OverlapCheck | None = None
    # For a run: each curve's value by step.
    curves: dict[str, dict[int, float]] = dataclasses.field(default_factory=dict)


def write_results(folder: epath.Path, results: Results) -> None:
    write_manifest(folder, MANIFEST, dataclasses.asdict(results))


def has_results(folder: epath.Path) -> bool:
    return any((folder / manifest.file).exists() for manifest in (MANIFEST, RELATIONS))


def read_results(folder: epath.Path) -> Results:
    if not has_results(folder):
        raise UserError(f"{folder} has no {MANIFEST.file}: name the --out of `uqa evaluate`")
    if not (folder / MANIFEST.file).exists():
        return reading(folder / RELATIONS.file, lambda: _from_relations(folder))
    document = read_manifest(folder, MANIFEST)
    try:
        return pydantic.TypeAdapter(Results).validate_python(document)
    except ValueError:
        path = folder / MANIFEST.file
        raise UserError(f"{path} is damaged, or was not written by `uqa evaluate`") from None


def score_task(folder: epath.Path, name: str, data: TaskData, scorer: Scorer) -> TaskResult:
    """From its file of predictions."""
    scores, paper_scores, keys, cut = MeanScore(name), MeanScore(name), [], 0
    for row in read_predictions(folder, name):
        keys.append(passage := passage_key(row["context"]))
        scores.add(row["score"], passage)
        paper_scores.add(row["paper_score"], passage)
        cut += row["cut"]
    whole = scorer.whole_set(read_predictions(folder, name))
    metrics = resample_whole_set(name, *whole, keys) if whole else {}
    first = next(iter(metrics.values()), None)
    return TaskResult(
        **vars(data),
        labelled=data.examples if first else scores.count,
        passages=count_passages(keys) if first else len(scores.passages.groups),
        cut=cut,
        score=first.estimate() if first else scores.estimate(),
        paper_score=paper_scores.estimate(),
        predictions_sha256=predictions_sha256(folder, name) or "",
        abstention=None if first else analyse(read_predictions(folder, name)),
        metrics={key: metric.estimate() for key, metric in metrics.items()},
        resamples=[*first.draws] if first else [],
    )


def _from_relations(folder: epath.Path) -> Results:
    """A folder with `relations.json` alone, which does not say much of its model."""
    stored, scorer = read_manifest(folder, RELATIONS), LevyScorer()
    unknown: dict[str, Any] = {"input_length": 0, "target_length": 0, "dtype": "", "version": ""}
    results = Results(
        setup=Setup(model=stored["model"], step=None, model_fingerprint="", **unknown)
    )
    for name, task in stored["tasks"].items():
        data = TaskData(
            split=task["split"],
            domain="other",
            format="extractive",
            metric=scorer.metric(),
            paper_metric=None,
            scored_as=scorer.scored_as,
            examples=task["rows"],
            available=task["rows"],
            data_fingerprint=task["data"],
        )
        results.tasks[name] = result = score_task(folder, name, data, scorer)
        if any(abs(score.value - task[key]) > 1e-6 for key, score in result.metrics.items()):
            raise ValueError(f"its scores are not those of {predictions_path(folder, name)}")
    return results


def file_name(task: str) -> str:
    """A task is named by its path where two files have one name."""
    return re.sub(r"[%/\\:]", lambda match: f"%{ord(match[0]):02X}", task)


def predictions_path(folder: epath.Path, task: str) -> epath.Path:
    return folder / PREDICTIONS / f"{file_name(task)}.jsonl"


def read_predictions(folder: epath.Path, task: str) -> Iterator[Prediction]:
    """With `score` from 0 to 1 for how right each is, though a relation's stores the model's."""
    with predictions_path(folder, task).open("rb") as file:
        for row in map(json.loads, file):
            if "relation" in row:
                counts = levy.count(row["prediction"], row["answers"])
                lacking: Prediction = {
                    "paper_score": None,
                    "cut": False,
                    "options": [],
                    "context": "",
                }
                row = lacking | row | {"score": counts.scores()["accuracy"] / 100}
            yield row


def predictions_sha256(folder: epath.Path, task: str) -> str | None:
    if not (path := predictions_path(folder, task)).exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]


def check_predictions(folder: epath.Path, task: str, result: TaskResult) -> None:
    if predictions_sha256(folder, task) != result.predictions_sha256:
        path = predictions_path(folder, task)
        raise UserError(f"{path} is missing or has been changed; evaluate {task} again")
