"""All that a run needs to go on, besides its weights and optimiser. Each checkpoint holds it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from unifiedqa_v2.training.job import Metrics, StepData
from unifiedqa_v2.training.standings import Standing


@dataclasses.dataclass
class Progress:
    step: int = 0
    position: Sequence[int] = ()
    # Since the last line of metrics, so that a resumed run writes the same next line.
    summed_loss: float = 0.0
    loss_terms: int = 0
    by_task: dict[str, tuple[float, int]] = dataclasses.field(default_factory=dict)
    # Scores compare only on the same held-out questions, of which this is a fingerprint.
    held_out: str = ""
    standings: list[Standing] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.standings = [*map(Standing._make, self.standings)]  # JSON gives plain lists.

    @property
    def mean_loss(self) -> float:
        return self.summed_loss / self.loss_terms

    def add(self, data: StepData, metrics: Metrics, tasks: Sequence[str]) -> None:
        self.position = data.following
        self.summed_loss += metrics.loss.item() * data.loss_terms
        self.loss_terms += data.loss_terms
        if data.tasks is None:
            return
        real = data.tasks >= 0
        sums = np.bincount(data.tasks[real], np.asarray(metrics.terms)[real]).tolist()
        counts = np.bincount(data.tasks[real]).tolist()
        for task, summed, terms in zip(tasks, sums, counts, strict=False):
            before = self.by_task.get(task, (0.0, 0))
            self.by_task[task] = (before[0] + summed, before[1] + terms)

    def take_losses(self) -> dict[str, float]:
        """The fields of a line of metrics. The sums then start again."""
        drawn = {f"loss/{task}": summed / n for task, (summed, n) in self.by_task.items() if n}
        losses = {"loss": self.mean_loss, **drawn}
        self.summed_loss, self.loss_terms, self.by_task = 0.0, 0, {}
        return losses
