"""Draw the report's plots as inline SVG, narrow enough for a phone.

None holds a user's text. Titles and legends are the page's, in HTML.
"""

import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import cycle

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from topology.units import format_size
from tuner.report.evidence import Effect, ModelPair, RunnerUp
from tuner.storage.records import Row, Speedup

# These can be told apart with any colour vision.
DEFAULT, TUNED, RUNNER_UP = "#555555", "#0072b2", "#d55e00"
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MOST_DOTS = 600
_WIDEST_INTERVAL = 2.0  # beyond this factor an interval runs off the plot, not to squash the rest
_MOST_TICKS = 6


def colours_of(collectives: Sequence[str]) -> dict[str, str]:
    return dict(zip(collectives, cycle(SERIES)))


def size_plot(
    rows: Sequence[Row], runners_up: Mapping[Row, RunnerUp], source: str, as_times: bool
) -> Markup:
    """Plot the default, the choice and the runner-up at each size, as times or as speed-ups."""

    def y(row: Row, ratio: float) -> float:
        return row.default_us / ratio if as_times else ratio

    axes = _new_axes("message size", f"{source} {'time' if as_times else 'speed-up'}")
    sizes = [max(1, row.size_bytes) for row in rows]
    default, tuned = [y(row, 1) for row in rows], [y(row, row.speedup.ratio) for row in rows]
    ends = [y(row, row.speedup.low) for row in rows], [y(row, row.speedup.high) for row in rows]
    axes.fill_between(sizes, *ends, color=TUNED, alpha=0.18, linewidth=0)
    axes.plot(sizes, default, "--" if rows[1:] else "_", color=DEFAULT, ms=30, linewidth=1.4)
    changed = [row.route != "default" for row in rows]
    axes.plot(sizes, tuned, "o-", color=TUNED, ms=4.5, linewidth=1.8, markevery=changed, zorder=3)
    rivals = [(max(1, r.size_bytes), r, runners_up[r]) for r in rows if r in runners_up]
    dots = [y(row, rival.ratio) for _, row, rival in rivals]
    axes.plot([size for size, *_ in rivals], dots, "D", color=RUNNER_UP, ms=4, mfc="white")
    for size, row, rival in rivals:
        if interval := rival.interval:
            whisker = y(row, interval.low), y(row, interval.high)
            axes.plot((size, size), whisker, color=RUNNER_UP, linewidth=0.8, alpha=0.5, zorder=1.5)
    _size_scale(axes, sizes)
    shown = [*default, *dots, *(y(row, end) for row in rows for end in _shown_ends(row.speedup))]
    _log_scale(axes, "y", shown, _time_tick if as_times else _ratio_tick)
    return _inline_svg(axes)


def _shown_ends(speedup: Speedup) -> tuple[float, float]:
    return (
        max(speedup.low, speedup.ratio / _WIDEST_INTERVAL),
        min(speedup.high, speedup.ratio * _WIDEST_INTERVAL),
    )


def model_plot(pairs: Sequence[ModelPair], colours: Mapping[str, str], source: str) -> Markup:
    axes = _new_axes("predicted time", f"{source} time")
    times_us = [time_us for pair in pairs for time_us in (pair.predicted_us, pair.observed_us)]
    diagonal = min(times_us), max(times_us)
    axes.plot(diagonal, diagonal, "--", color=DEFAULT, linewidth=1, zorder=3)
    drawn = pairs[:: len(pairs) // _MOST_DOTS + 1]
    for collective, colour in colours.items():
        own = [pair for pair in drawn if pair.collective == collective]
        points = [pair.predicted_us for pair in own], [pair.observed_us for pair in own]
        axes.plot(*points, "o", color=colour, ms=3.5, mew=0, alpha=0.55)
    for which in "xy":
        _log_scale(axes, which, diagonal, _time_tick)
    return _inline_svg(axes)


def progress_plot(
    curves: Mapping[str, Sequence[tuple[float, float]]],
    final_gains: Mapping[str, float],
    fresh_spans_s: Sequence[tuple[float, float]],
    colours: Mapping[str, str],
    source: str,
) -> Markup:
    axes = _new_axes("seconds spent", f"{source} speed-up")
    steps = [step for curve in curves.values() for step in curve]
    end_s = max([*(at_s for at_s, _ in steps), *(last_s for _, last_s in fresh_spans_s)])
    for span_s in fresh_spans_s:
        axes.axvspan(*span_s, color="#eef1f4", linewidth=0, zorder=0)
    for collective, gain in final_gains.items():
        colour, curve = colours[collective], curves.get(collective, ())
        axes.step([s for s, _ in curve], [g for _, g in curve], where="post", color=colour)
        axes.plot(end_s, gain, "*", color=colour, ms=11, clip_on=False)
    axes.set_xlim(left=0)
    _log_scale(axes, "y", [*(gain for _, gain in steps), *final_gains.values()], _ratio_tick)
    return _inline_svg(axes)


def bar_percent(effect: Effect, among: Sequence[Effect]) -> int:
    """Return a bar's length on a log scale, where an effect below twofold never fills the row."""
    return round(100 * math.log(effect.typical, max(2, *(other.typical for other in among))))


def _time_tick(time_us: float) -> str:
    unit, factor = ("s", 1e6) if time_us >= 1e6 else ("ms", 1e3) if time_us >= 1e3 else ("us", 1)
    return f"{time_us / factor:g} {unit}"


def _ratio_tick(ratio: float) -> str:
    return f"{ratio:g}x"


def own_style() -> AbstractContextManager[None]:
    """Override the user's matplotlibrc, so that text stays text and equal runs look equal."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "mpi-tuner", "text.parse_math": False}
    return style.context(["default", settings])


def _new_axes(x_label: str, y_label: str) -> Axes:
    # The margins are fixed, since laying a figure out would cost more than drawing it.
    axes = Figure(figsize=(5.4, 3.1)).add_axes((0.165, 0.16, 0.79, 0.81))
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label)
    axes.xaxis.set_label_coords(0.5, -0.125)
    axes.yaxis.set_label_coords(-0.168, 0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def _inline_svg(axes: Axes) -> Markup:
    stream = io.StringIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(stream, format="svg", metadata=no_metadata)
    svg = stream.getvalue()
    # The page sets the font, and a plot's style sheet and ids would reach its neighbours.
    svg = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"|(?<=\n) +', "", svg[svg.index("<svg") :])
    return Markup(re.sub(r'style="font[^"]*?(text-anchor: \w+)?"', r'style="\1"', svg))


def _size_scale(axes: Axes, sizes: Sequence[int]) -> None:
    low, high = math.log2(max(1, min(sizes))), math.log2(max(1, max(sizes)))
    axes.set_xscale("log", base=2)
    axes.set_xlim(2 ** (low - 0.5), 2 ** (high + 0.5))
    powers = [2**power for power in range(math.ceil(low), math.floor(high) + 1)] or [min(sizes)]
    step = math.ceil(len(powers) / _MOST_TICKS)
    _set_ticks(axes.xaxis, powers[::-step], lambda size: format_size(int(size)))


def _log_scale(
    axes: Axes, which: str, values: Iterable[float], name: Callable[[float], str]
) -> None:
    """Give an axis a log scale with round ticks, however narrow or wide its range."""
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
