"""The examples that a report shows: a bounded, seeded sample of each outcome of each task."""

import collections
import dataclasses
import random
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from unifiedqa_v2.evaluation.scorers import Prediction

# Of each outcome: shared between the tasks, within these bounds for one task.
_SHARED, _FEWEST, _MOST = 600, 5, 200
_PASSAGE_CHARACTERS = 1500
_TEXT_CHARACTERS = 500


class Attempt(NamedTuple):
    """What one model said."""

    label: str
    # None for an abstention in relation extraction.
    prediction: str | None
    score: float | None

    @property
    def verdict(self) -> str:
        if self.score is None:
            return "unlabelled"
        return {0.0: "wrong", 1.0: "right"}.get(self.score, "partly right")


class Entry(NamedTuple):
    task: str
    outcome: str
    id: str
    question: str
    options: str
    context: str
    answers: str
    cut: bool
    attempts: list[Attempt]


@dataclasses.dataclass(frozen=True)
class Browser:
    entries: list[Entry]
    # How many examples they were drawn from, and the most of one outcome of one task.
    total: int
    most: int


def sample(tasks: Mapping[str, Iterable[tuple[Prediction, list[Attempt]]]]) -> Browser:
    most = max(_FEWEST, min(_MOST, _SHARED // len(tasks)))
    rng, entries, total = random.Random(0), [], 0
    for task, examples in tasks.items():
        # One reservoir for each outcome, so that a rare kind of mistake is not sampled away.
        seen: collections.Counter[str] = collections.Counter()
        kept: dict[tuple[str, int], tuple[int, Entry]] = {}
        for row, attempts in examples:
            outcome = _outcome(attempts)
            slot = seen[outcome] if seen[outcome] < most else rng.randint(0, seen[outcome])
            if slot < most:
                kept[outcome, slot] = total, _entry(task, outcome, row, attempts)
            seen[outcome] += 1
            total += 1
        entries += [entry for _, entry in sorted(kept.values())]
    return Browser(entries, total, most)


def _outcome(attempts: list[Attempt]) -> str:
    best = max(attempts, key=lambda attempt: attempt.score or 0)
    if len(attempts) == 1:
        return best.verdict
    tied = all(attempt.score == best.score for attempt in attempts)
    return f"both {best.verdict}" if tied else f"{best.label} better"


def _entry(task: str, outcome: str, row: Prediction, attempts: list[Attempt]) -> Entry:
    answers = (
        answer if isinstance(answer, str) else ", ".join(answer) for answer in row["answers"]
    )
    return Entry(
        task=task,
        outcome=outcome,
        id=_shortened(row["id"]),
        question=_shortened(row["question"]),
        options=_shortened("\n".join(row["options"]), _PASSAGE_CHARACTERS),
        context=_shortened(row["context"], _PASSAGE_CHARACTERS),
        answers=_shortened(" | ".join(dict.fromkeys(answers))),
        cut=row["cut"],
        attempts=attempts,
    )


def _shortened(text: str, most: int = _TEXT_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"
