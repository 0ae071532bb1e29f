"""What an evaluation stores: `results.json`, and a file of predictions for each task."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator
from typing import TypedDict

import pydantic
from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.bootstrap import Estimate
from unifiedqa_v2.storage.files import write_whole

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
PREDICTIONS = "predictions"

DOMAINS = {"in": "In domain", "out": "Out of domain", "other": "Other tasks and files"}


class Row(TypedDict):
    """A line of a predictions file. `uqa score` reads it too."""

    id: str
    prediction: str
    # An answer of several spans is a list.
    answers: list[str | list[str]]
    # From 0 to 1.
    score: float | None
    paper_score: float | None
    log_probability: float
    cut: bool
    question: str
    options: list[str]
    context: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setup:
    """All that decides a prediction, besides the example. A folder holds one."""

    # These two do not count, as a model may be moved or renamed.
    model: str = dataclasses.field(compare=False)
    step: int | None = dataclasses.field(compare=False)
    model_fingerprint: str
    input_length: int
    target_length: int
    dtype: str
    version: str

    @property
    def title(self) -> str:
        return self.model if self.step is None else f"{self.model} at step {self.step:,}"

    def identity(self) -> dict[str, object]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.compare}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data:
    """The examples that a task was evaluated on, and how they are scored."""

    # None for a file.
    split: str | None
    domain: str
    # "mixed" for a file of several formats, whose metrics are then joined by "+".
    format: str
    metric: str
    paper_metric: str | None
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
class TaskResult(Data):
    labelled: int
    cut: int
    # None without labels.
    score: Estimate | None
    paper_score: Estimate | None
    predictions_sha256: str
    # None: not checked.
    overlap: Overlap | None = None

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
    document = {"format_version": FORMAT_VERSION} | dataclasses.asdict(results)
    write_whole(folder / RESULTS_FILE, json.dumps(document, indent=2).encode() + b"\n")


def read_results(folder: epath.Path) -> Results:
    path = folder / RESULTS_FILE
    if not path.exists():
        raise UserError(f"{folder} has no {RESULTS_FILE}: name the --out of `uqa evaluate`")
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format_version"]) == FORMAT_VERSION:
            return pydantic.TypeAdapter(Results).validate_python(document)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UserError(f"{path} is damaged, or was not written by `uqa evaluate`") from None
    raise UserError(
        f"{path} has format version {version!r}, and this release reads version {FORMAT_VERSION}"
    )


def file_name(task: str) -> str:
    """A task is named by its path where two files have one name."""
    return re.sub(r"[%/\\:]", lambda match: f"%{ord(match[0]):02X}", task)


def predictions_path(folder: epath.Path, task: str) -> epath.Path:
    return folder / PREDICTIONS / f"{file_name(task)}.jsonl"


def read_rows(folder: epath.Path, task: str) -> Iterator[Row]:
    with predictions_path(folder, task).open("rb") as file:
        yield from map(json.loads, file)


def predictions_sha256(folder: epath.Path, task: str) -> str | None:
    if not (path := predictions_path(folder, task)).exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]


def check_predictions(folder: epath.Path, task: str, result: TaskResult) -> None:
    if predictions_sha256(folder, task) != result.predictions_sha256:
        path = predictions_path(folder, task)
        raise UserError(f"{path} is missing or has been changed; evaluate {task} again")
