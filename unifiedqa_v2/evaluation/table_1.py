"""A comparison laid out as the paper's Table 1, for reading and as CSV."""

from collections.abc import Iterator, Sequence

from unifiedqa_v2.evaluation import cells
from unifiedqa_v2.evaluation.comparison import Comparison, Contrast, Group
from unifiedqa_v2.evaluation.results import DOMAINS
from unifiedqa_v2.evaluation.tables import Line, Table

_ALL_SIZES = "all"


def table(comparison: Comparison, group: Group) -> Table:
    return _by_size(comparison, group) if group.sizes else _by_dataset(comparison, group)


def csv_rows(comparison: Comparison) -> Iterator[Sequence[str | float]]:
    """One table, with each number in a column of its own."""
    *scores, wins = _score_columns(comparison)
    sized = len(comparison.first.sizes) > 1
    header = ["domain", "dataset", "format", "split", "metric", "examples", *scores]
    yield ["size"] * sized + [*header, "low", "high", wins]
    for whole in comparison.groups():
        for size, group in (*whole.sizes.items(), (_ALL_SIZES, whole)):
            for row in (*group.datasets, group.average):
                numbers = (row.first, row.second, *vars(row.difference).values(), row.wins)
                labels = [size] * sized + [group.domain, row.name, row.format, row.split]
                rounded = ("" if x is None else round(x, 4) for x in numbers)
                yield [*labels, row.metric, row.examples, *rounded]


def _by_dataset(comparison: Comparison, group: Group) -> Table:
    """One size, turned on its side to have room for each dataset's interval."""
    *scores, wins = _score_columns(comparison)
    lines = []
    for row in (*group.datasets, group.average):
        shown = [row.name, row.metric, f"{row.examples:,}", *_scores(row), *_verdict(row)]
        lines.append(Line(shown, row.format))
    header = ["dataset", "metric", "examples", *scores, "95% interval", wins]
    return Table(DOMAINS[group.domain], header, lines, text_columns=2)


def _by_size(comparison: Comparison, whole: Group) -> Table:
    """Two lines for each size, a column for each dataset, and the aggregates on the right."""
    first, second, difference, wins = _score_columns(comparison)
    lines = []
    for size, group in (*whole.sizes.items(), (_ALL_SIZES, whole)):
        ours, theirs = zip(*map(_scores, (*group.datasets, group.average)), strict=True)
        format = "" if group is whole else "mixed"
        lines.append(Line([size, first, *ours, "", "", ""], format))
        lines.append(Line([size, second, *theirs, *_verdict(group.average)], format))
    names = [row.name + " (dev)" * (row.split == "validation") for row in whole.datasets]
    header = ["size", "model", *names, "average", difference, "95% interval", wins]
    return Table(DOMAINS[whole.domain], header, lines, text_columns=2)


def _scores(row: Contrast) -> list[str]:
    return [format(x, cells.digits(row.first, row.second)) for x in (row.first, row.second)]


def _verdict(row: Contrast) -> list[str]:
    digits = f"+{cells.digits(row.first, row.second)}"
    wins = ("yes" if row.wins else "no") if row.format else f"{row.wins:.0f}%"
    return [cells.value(row.difference, digits), cells.interval(row.difference, digits), wins]


def _score_columns(comparison: Comparison) -> list[str]:
    first, second = comparison.first.label, comparison.second.label
    return [first, second, f"{second} - {first}", f"{second} > {first}?"]
