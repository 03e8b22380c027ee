"""Plots as inline SVG, narrow enough for a phone. Titles and legends are the page's, in HTML."""

import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from topology.units import format_size

_MOST_TICKS = 6


def own_style() -> AbstractContextManager[None]:
    """Whatever the user's matplotlibrc says. Text stays text, and equal runs give equal pages."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "mpi-tuner", "text.parse_math": False}
    return style.context(["default", settings])


def new_axes(x_label: str, y_label: str) -> Axes:
    # Fixed margins: laying a figure out would cost more than drawing it.
    axes = Figure(figsize=(5.4, 3.1)).add_axes((0.165, 0.16, 0.79, 0.81))
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label)
    axes.xaxis.set_label_coords(0.5, -0.125)
    axes.yaxis.set_label_coords(-0.168, 0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def inline_svg(axes: Axes) -> Markup:
    stream = io.StringIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(stream, format="svg", metadata=no_metadata)
    svg = stream.getvalue()
    # The page sets the font, and a plot's style sheet and ids would reach its neighbours.
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"|(?<=\n) +', "", svg[svg.index("<svg") :])
    return Markup(re.sub(r'style="font[^"]*?(text-anchor: \w+)?"', r'style="\1"', svg))


def size_scale(axes: Axes, sizes: Sequence[int]) -> None:
    low, high = math.log2(max(1, min(sizes))), math.log2(max(1, max(sizes)))
    axes.set_xscale("log", base=2)
    axes.set_xlim(2 ** (low - 0.5), 2 ** (high + 0.5))
    powers = [2**power for power in range(math.ceil(low), math.floor(high) + 1)] or [min(sizes)]
    step = math.ceil(len(powers) / _MOST_TICKS)
    _set_ticks(axes.xaxis, powers[::-step], lambda size: format_size(int(size)))


def log_scale(
    axes: Axes, which: str, values: Iterable[float], name: Callable[[float], str]
) -> None:
    """With round ticks, however narrow or wide the range."""
    ordered = sorted(values)
    margin = max(1.05, (ordered[-1] / ordered[0]) ** 0.06)
    low, high = ordered[0] / margin, ordered[-1] * margin
    axes.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
    _set_ticks(axes.xaxis if which == "x" else axes.yaxis, _round_ticks(low, high), name)


def _round_ticks(low: float, high: float) -> list[float]:
    locators = (
        LogLocator(numticks=_MOST_TICKS + 2),
        LogLocator(subs=(1, 3), numticks=_MOST_TICKS + 2),
        LogLocator(subs=(1, 2, 5), numticks=_MOST_TICKS + 2),
        LogLocator(subs=(1, 1.5, 2, 3, 5, 7), numticks=_MOST_TICKS + 2),
        MaxNLocator(_MOST_TICKS + 2, steps=[1, 2, 5, 10]),
    )
    choices = [[t for t in each.tick_values(low, high) if low <= t <= high] for each in locators]
    return next((ticks for ticks in choices if len(ticks) > 3), max(choices, key=len))


def _set_ticks(axis: Axis, ticks: Sequence[float], name: Callable[[float], str]) -> None:
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter(FuncFormatter(lambda value, _: name(value)))
    axis.set_minor_locator(NullLocator())
