"""Plots as inline SVG, narrow enough for a phone. Titles and legends are the page's, in HTML."""

import io
import math
import re
from collections.abc import Callable, Iterable, Sequence

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from topology.units import format_size

_MOST_TICKS = 6


def new_axes(x_label: str, y_label: str) -> Axes:
    # Fixed margins: laying a figure out would cost more than drawing it.
    axes = Figure(figsize=(5.4, 3.1)).add_axes((0.15, 0.15, 0.81, 0.83))
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.xaxis.set_label_coords(0.5, -0.11)
    axes.yaxis.set_label_coords(-0.145, 0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def inline_svg(axes: Axes) -> Markup:
    stream = io.StringIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mpi-tuner"}):
        figure.savefig(stream, format="svg", metadata=no_metadata)
    svg = stream.getvalue()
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
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks: list[float] = []
    for steps in ([1], [1, 3], [1, 2, 5], [1, 1.5, 2, 3, 5, 7], [n / 10 for n in range(10, 100)]):
        ticks = [t for decade in decades for s in steps if low <= (t := s * 10.0**decade) <= high]
        if len(ticks) > 3:
            break
    step = math.ceil(len(ticks) / (_MOST_TICKS + 1))
    _set_ticks(axes.xaxis if which == "x" else axes.yaxis, ticks[::step], name)


def _set_ticks(axis: Axis, ticks: Sequence[float], name: Callable[[float], str]) -> None:
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter(FuncFormatter(lambda value, _: name(value)))
    axis.set_minor_locator(NullLocator())
