"""Plots as SVG for a page. Importing matplotlib takes a while, so import this only to draw."""

import contextlib
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unifiedqa_v2.evaluation.bootstrap import Estimate
from unifiedqa_v2.evaluation.tables import printable

_STYLE = {
    # Labels stay text, which the browser sets, and a $ in one is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    # The same ids every time.
    "svg.hashsalt": "uqa",
    "font.size": 9,
    "lines.markersize": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
_LINE_COLOURS = ("#444444", "#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#0072b2", "#d55e00")
_LONGEST_LABEL = 36


class Point(NamedTuple):
    label: str
    estimate: Estimate
    colour: str


def intervals(points: Sequence[Point], axis: str, *, differences: bool = False) -> Markup:
    """A dot and its interval on each line, from the top down."""
    with _styled():
        figure = Figure((7, 0.2 + 0.23 * len(points)))
        axes = figure.add_axes((0.25, 0, 0.72, 1))
        for line, (_, estimate, colour) in enumerate(points):
            ends = [estimate.value if x is None else x for x in (estimate.low, estimate.high)]
            axes.plot(ends, [line, line], color=colour, clip_on=False)
            axes.plot(estimate.value, line, "o", color=colour, markersize=5, clip_on=False)
        axes.set_yticks(range(len(points)), [_label(point.label) for point in points])
        axes.set(xlabel=printable(axis), ylim=(len(points) - 0.4, -0.6))
        if differences:
            axes.axvline(0, color="black", linewidth=0.8, zorder=1)
        # Another project's metric may have any scale.
        elif all(0 <= point.estimate.value <= 100 for point in points):
            axes.set_xlim(0, 100)
        return _svg(figure)


def lines(series: Mapping[str, Mapping[Any, float]], x_axis: str, y_axis: str) -> Markup:
    """A line for each series, over whole numbers such as steps."""
    with _styled():
        figure = Figure((4.6, 2.7))
        axes = figure.add_subplot()
        drawn = {}
        for (label, points), colour in zip(series.items(), itertools.cycle(_LINE_COLOURS)):
            if points:
                [drawn[label]] = axes.plot([*points], [*points.values()], ".-", color=colour)
        axes.set(xlabel=printable(x_axis), ylabel=printable(y_axis))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        if len(series) > 1:
            axes.legend(drawn.values(), map(_label, drawn))
        return _svg(figure)


def _label(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}")


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", bbox_inches="tight", metadata=nothing)
    # matplotlib escapes the labels. What comes before the element is for a file of its own.
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
