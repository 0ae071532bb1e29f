"""What a run says when it ends: its scores before and after, and which step to use."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from unifiedqa_v2.storage.run_folder import BEST, CHECKPOINTS
from unifiedqa_v2.training.job import Schedule
from unifiedqa_v2.training.progress import Progress
from unifiedqa_v2.training.standings import to_name


def score_table(evaluations: Sequence[Mapping[str, Any]], best_step: int | None) -> str:
    """Takes the lines of evaluations.jsonl."""
    first, *between, last = evaluations
    columns = {"before": first["scores"]}
    if best := next((line for line in between if line["step"] == best_step), None):
        columns["best"] = best["scores"]
    columns["after"] = last["scores"]
    names = [name for name in last["scores"] if all(name in x for x in columns.values())]
    rows = [(name, [scores[name] for scores in columns.values()]) for name in names]
    if len(rows) > 1:
        rows.append(("mean", [statistics.fmean(map(x.get, names)) for x in columns.values()]))
    width = max(map(len, ["held out", *names]))
    lines = [f"{name:<{width}}" + "".join(f"{x:8.1f}" for x in scores) for name, scores in rows]
    return "\n".join([f"{'held out':<{width}}" + "".join(f"{x:>8}" for x in columns), *lines])


def step_to_use(schedule: Schedule, progress: Progress) -> str:
    run, steps = schedule.model_dir.rstrip("/"), [x.step for x in progress.standings]
    best = to_name(progress.standings, [*steps, progress.step], schedule.fall_back_to_best)
    saved = f"Saved step {progress.step} in {run}"
    if not best:
        return saved
    if best.step == progress.step:
        return f"{saved}. It has the best held-out score, so use --model {run}"
    if not best.instead_of:
        return f"{saved}. Step {best.step} has the best held-out score: use --model {run}/{BEST}"
    which = f"step {best.step}" if best.step else "step 0, the model as it was before training"
    return (
        f"{saved}, but it scores lower than step 0 on the held-out questions. So --model {run} "
        f"gives the best, which is {which}. The last is {run}/{CHECKPOINTS}/{progress.step}"
    )
