"""The two sides of a comparison: their evaluations, sorted into sizes and seeds."""

import dataclasses
import itertools
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from unifiedqa_v2.errors import UserError
from unifiedqa_v2.evaluation.results import Results, read_results
from unifiedqa_v2.locations import user_path

# By number of parameters.
PAPER_SIZES = {
    60_506_624: "small",
    222_903_552: "base",
    737_668_096: "large",
    2_851_598_336: "3B",
    11_307_321_344: "11B",
}


class Evaluation(NamedTuple):
    folder: epath.Path
    results: Results

    @property
    def parameters(self) -> int:
        return self.results.setup.parameters


# The seeds of each size.
Sizes = dict[str, list[Evaluation]]


@dataclasses.dataclass(frozen=True)
class Side:
    label: str
    # Both sides have the same keys, in the same order. Where sizes are not told apart, the one
    # key is empty.
    sizes: Sizes

    @property
    def evaluations(self) -> list[Evaluation]:
        return [evaluation for seeds in self.sizes.values() for evaluation in seeds]

    @property
    def results(self) -> Results:
        """Of the first evaluation, which stands for the side where only one can be shown."""
        return self.evaluations[0].results

    def seeds(self) -> dict[str, list[Evaluation]]:
        """By a name for each model, such as "v2 base"."""
        return {f"{self.label} {size}".strip(): seeds for size, seeds in self.sizes.items()}


def open_sides(
    first: Sequence[str], second: Sequence[str], labels: tuple[str, str] | None, over: str | None
) -> tuple[Side, Side]:
    """`over` is "seeds" or "sizes", or None to go by the sizes that the evaluations record."""
    labels = labels or _labels(first, second)
    if labels[0] == labels[1]:
        raise UserError("the two names must differ")
    ours, theirs = ([_open(name) for name in names] for names in (first, second))
    _refuse_repeats(ours, theirs)
    sizes = _in_order(ours, theirs) if over == "sizes" else _as_recorded(ours, theirs, over)
    return Side(labels[0], sizes[0]), Side(labels[1], sizes[1])


def _open(name: str) -> Evaluation:
    folder = user_path(name)
    results = read_results(folder)
    if results.pending:
        raise UserError(
            f"the evaluation in {name} has not finished {results.pending[0]}; run its command again"
        )
    return Evaluation(folder, results)


def _refuse_repeats(ours: list[Evaluation], theirs: list[Evaluation]) -> None:
    """A repeat would pass for a seed that agrees, and narrow the intervals."""
    if twice := _repeated([*ours, *theirs], [os.path.realpath(x.folder) for x in (*ours, *theirs)]):
        raise UserError(f"{twice} are the same folder; name each evaluation once")
    for side in (ours, theirs):
        if twice := _repeated(side, [x.results.setup.model_fingerprint for x in side]):
            raise UserError(f"{twice} are of the same weights, so they are not two seeds or sizes")


def _repeated(evaluations: list[Evaluation], keys: Sequence[object]) -> str | None:
    """Names the first two that have the same key. An empty key is unknown, and matches none."""
    for place, key in enumerate(keys):
        if key and (earlier := keys.index(key)) < place:
            return f"{evaluations[earlier].folder} and {evaluations[place].folder}"
    return None


def _as_recorded(
    ours: list[Evaluation], theirs: list[Evaluation], over: str | None
) -> tuple[Sizes, Sizes]:
    unknown = [x for side in (ours, theirs) for x in side if len(side) > 1 and not x.parameters]
    if unknown and not over:
        raise UserError(
            f"{unknown[0].folder} does not record its model's size: add --over seeds if each side "
            "has one size, or --over sizes to pair the evaluations in the order given"
        )
    counts = [sorted({x.parameters for x in side} - {0}) for side in (ours, theirs)]
    if max(map(len, counts)) <= 1:
        return {"": ours}, {"": theirs}
    one, other = (", ".join(map(_size_name, side)) or "unknown" for side in counts)
    found = f"the first side has the sizes {one}, and the second {other}"
    if over:
        raise UserError(f"{found}, so they are not seeds: leave out --over seeds")
    if counts[0] != counts[1]:
        raise UserError(f"{found}: give both the same, or pair them in order with --over sizes")
    first, second = (
        {_size_name(count): [x for x in side if x.parameters == count] for count in counts[0]}
        for side in (ours, theirs)
    )
    return first, second


def _in_order(ours: list[Evaluation], theirs: list[Evaluation]) -> tuple[Sizes, Sizes]:
    if len(ours) != len(theirs):
        raise UserError(
            f"--over sizes pairs the evaluations in order, but the sides have {len(ours)} and "
            f"{len(theirs)}"
        )
    for side in (ours, theirs):
        if twice := _repeated(side, [x.parameters for x in side]):
            raise UserError(f"{twice} are of the same size: leave out --over sizes")
    first: Sizes = {}
    second: Sizes = {}
    for place, (one, other) in enumerate(zip(ours, theirs, strict=True), 1):
        names = (_size_name(x.parameters) if x.parameters else f"#{place}" for x in (one, other))
        name = " / ".join(dict.fromkeys(names))
        first[name], second[name] = [one], [other]
    return first, second


def _size_name(parameters: int) -> str:
    return PAPER_SIZES.get(parameters, f"{parameters:,}")


def _labels(first: Sequence[str], second: Sequence[str]) -> tuple[str, str]:
    """The first of these that differ: the folders' own names, and their paths."""
    paths = _shared_start(first), _shared_start(second)
    one, other = (os.path.basename(os.path.abspath(start)) if start else "" for start in paths)
    pairs = [(one, other), paths, ("first", "second")]
    return next(pair for pair in pairs if all(pair) and pair[0] != pair[1])


def _shared_start(paths: Sequence[str]) -> str:
    """In whole words: v1-seed0 and v1-seed1 share v1."""
    if len(paths) == 1:
        return paths[0]
    words = zip(*(re.findall(r"[-_./]*[^-_./]+", path) for path in paths), strict=False)
    return "".join(same[0] for same in itertools.takewhile(lambda x: len(set(x)) == 1, words))
