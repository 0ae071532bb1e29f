"""Named groups of tasks, and the rates at which a group's tasks are drawn."""

import fnmatch
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from unifiedqa_v2.datasets import cards
from unifiedqa_v2.errors import UserError


class Mixing(NamedTuple):
    """The settings that replace a mixture's own rates."""

    temperature: float | None = None
    # A larger task counts as one of this size.
    cap: int | None = None
    # By name or by a pattern such as `arc_*`. The last that matches counts, and 1 if none does.
    task_rates: Mapping[str, float] | None = None

    @property
    def is_set(self) -> bool:
        return self.temperature is not None or bool(self.cap or self.task_rates)

    def or_else(self, temperature: float | None) -> Mixing:
        return self if self.is_set else Mixing(temperature)

    def rates(self, sizes: Mapping[str, int]) -> dict[str, float]:
        """Each task's share of the examples."""
        temperature = 1 if self.cap and self.temperature is None else self.temperature
        capped = {name: min(size, self.cap or size) for name, size in sizes.items()}
        shares = rates(capped, temperature)
        if not self.task_rates:
            return shares
        factors: dict[str, float] = {}
        for pattern, factor in self.task_rates.items():
            if not (matched := [pattern] if pattern in sizes else fnmatch.filter(sizes, pattern)):
                raise cards.unknown_name("task of the run, in TASK_RATES,", pattern, sizes)
            factors |= dict.fromkeys(matched, factor)
        weights = {name: share * factors.get(name, 1) for name, share in shares.items()}
        if not 0 < (total := sum(weights.values())) < math.inf or min(weights.values()) < 0:
            raise UserError("TASK_RATES must be finite and at least 0, and leave a task above 0")
        return {name: weight / total for name, weight in weights.items()}


def catalogue() -> dict[str, list[str]]:
    """Every mixture's tasks. A mixture may list the mixtures defined before it."""
    tasks = cards.catalogue()
    mixtures: dict[str, list[str]] = {}
    for path in _files():
        for name, entry in _entries(path).items():
            parts = entry.get("proportional") if _is_proportional(entry) else entry
            if name in tasks or name in mixtures:
                raise UserError(f"{path}: the name {name} is taken")
            if not (parts and isinstance(parts, list) and all(isinstance(p, str) for p in parts)):
                raise UserError(f"{path}: {name} must be a list of names")
            for part in parts:
                if part not in tasks and part not in mixtures:
                    raise UserError(f"{path}: {cards.unknown_name('task', part, tasks)}")
            mixtures[name] = list(dict.fromkeys(t for p in parts for t in mixtures.get(p, [p])))
    return mixtures


def own_temperature(name: str) -> float | None:
    """1 for a mixture written as `NAME.proportional = [...]`. None, for equal rates, otherwise."""
    return 1 if any(_is_proportional(_entries(path).get(name)) for path in _files()) else None


def is_known(name: str) -> bool:
    return name in cards.catalogue() or name in catalogue()


def members(names: str | Iterable[str], without: Iterable[str] = ()) -> list[str]:
    """The tasks of tasks or mixtures. `without` takes those, and patterns like `arc_*`."""
    groups = {task: [task] for task in cards.catalogue()} | catalogue()
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in groups:
            raise cards.unknown_name("task or mixture", name, groups)
    tasks = list(dict.fromkeys(task for name in names for task in groups[name]))
    left_out = set()
    for pattern in [without] if isinstance(without, str) else without:
        matched = [t for t in tasks if t in groups.get(pattern, ())] + fnmatch.filter(
            tasks, pattern
        )
        if not matched:
            raise cards.unknown_name(f"task of {', '.join(names)}", pattern, tasks)
        left_out.update(matched)
    if len(left_out) == len(tasks):
        raise UserError(f"every task of {', '.join(names)} is left out")
    return [task for task in tasks if task not in left_out]


def rates(sizes: Mapping[str, int], temperature: float | None) -> dict[str, float]:
    """Each task's share of the examples: equal, or in proportion to size ** (1 / temperature)."""
    if temperature is None:
        return {name: 1 / len(sizes) for name in sizes}
    if not temperature > 0:
        raise UserError(f"the mixing temperature must be above 0, not {temperature}")
    largest = max(sizes.values(), default=0)
    if not largest:
        raise UserError(f"there are no examples to mix in {', '.join(sizes)}")
    # Relative sizes cannot overflow at a low temperature.
    weights = {name: size and (size / largest) ** (1 / temperature) for name, size in sizes.items()}
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def _files() -> list[Path]:
    return [folder / cards.MIXTURES_FILE for folder in cards.folders()]


def _entries(path: Path) -> dict[str, Any]:
    return cards.read_toml(path) if path.exists() else {}


def _is_proportional(entry: object) -> bool:
    return isinstance(entry, dict) and set(entry) == {"proportional"}
