"""The report's plots. None holds a user's text."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle

from markupsafe import Markup
from matplotlib.axes import Axes

from tuner.report.axes import inline_svg, log_scale, new_axes, size_scale
from tuner.report.evidence import Effect, ModelPair, RunnerUp
from tuner.storage.records import Row, Speedup

# Told apart with any colour vision.
DEFAULT, TUNED, RUNNER_UP = "#555555", "#0072b2", "#d55e00"
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MOST_DOTS = 600
_WIDEST_INTERVAL = 2.0  # beyond this factor an interval runs off the plot, not to squash the rest


def colours_of(collectives: Sequence[str]) -> dict[str, str]:
    return dict(zip(collectives, cycle(SERIES)))


def time_plot(rows: Sequence[Row], runners_up: Mapping[Row, RunnerUp], source: str) -> Markup:
    axes = new_axes("message size", f"{source} time")
    shown = _draw_against_default(axes, rows, runners_up, as_times=True)
    log_scale(axes, "y", shown, _time_tick)
    return inline_svg(axes)


def speedup_plot(rows: Sequence[Row], runners_up: Mapping[Row, RunnerUp], source: str) -> Markup:
    axes = new_axes("message size", f"{source} speed-up")
    shown = _draw_against_default(axes, rows, runners_up, as_times=False)
    log_scale(axes, "y", shown, _ratio_tick)
    return inline_svg(axes)


def _draw_against_default(
    axes: Axes, rows: Sequence[Row], runners_up: Mapping[Row, RunnerUp], as_times: bool
) -> list[float]:
    """Returns the values that the plot must have room for."""

    def y(row: Row, ratio: float) -> float:
        return row.default_us / ratio if as_times else ratio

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
    size_scale(axes, sizes)
    return [*default, *dots, *(y(row, end) for row in rows for end in _shown_ends(row.speedup))]


def _shown_ends(speedup: Speedup) -> tuple[float, float]:
    return (
        max(speedup.low, speedup.ratio / _WIDEST_INTERVAL),
        min(speedup.high, speedup.ratio * _WIDEST_INTERVAL),
    )


def model_plot(pairs: Sequence[ModelPair], colours: Mapping[str, str], source: str) -> Markup:
    axes = new_axes("predicted time", f"{source} time")
    times_us = [time_us for pair in pairs for time_us in (pair.predicted_us, pair.observed_us)]
    diagonal = min(times_us), max(times_us)
    axes.plot(diagonal, diagonal, "--", color=DEFAULT, linewidth=1, zorder=3)
    drawn = pairs[:: len(pairs) // _MOST_DOTS + 1]
    for collective, colour in colours.items():
        own = [pair for pair in drawn if pair.collective == collective]
        points = [pair.predicted_us for pair in own], [pair.observed_us for pair in own]
        axes.plot(*points, "o", color=colour, ms=3.5, mew=0, alpha=0.55)
    for which in "xy":
        log_scale(axes, which, diagonal, _time_tick)
    return inline_svg(axes)


def progress_plot(
    curves: Mapping[str, Sequence[tuple[float, float]]],
    final_gains: Mapping[str, float],
    fresh_spans_s: Sequence[tuple[float, float]],
    colours: Mapping[str, str],
    source: str,
) -> Markup:
    axes = new_axes("seconds spent", f"{source} speed-up")
    steps = [step for curve in curves.values() for step in curve]
    end_s = max([*(at_s for at_s, _ in steps), *(last_s for _, last_s in fresh_spans_s)])
    for span_s in fresh_spans_s:
        axes.axvspan(*span_s, color="#eef1f4", linewidth=0, zorder=0)
    for collective, gain in final_gains.items():
        colour, curve = colours[collective], curves.get(collective, ())
        axes.step([s for s, _ in curve], [g for _, g in curve], where="post", color=colour)
        axes.plot(end_s, gain, "*", color=colour, ms=11, clip_on=False)
    axes.set_xlim(left=0)
    log_scale(axes, "y", [*(gain for _, gain in steps), *final_gains.values()], _ratio_tick)
    return inline_svg(axes)


def bar_percent(effect: Effect, among: Sequence[Effect]) -> int:
    """A bar's length on a log scale, on which an effect below twofold never fills the row."""
    return round(100 * math.log(effect.typical, max(2, *(other.typical for other in among))))


def _time_tick(time_us: float) -> str:
    unit, factor = ("s", 1e6) if time_us >= 1e6 else ("ms", 1e3) if time_us >= 1e3 else ("us", 1)
    return f"{time_us / factor:g} {unit}"


def _ratio_tick(ratio: float) -> str:
    return f"{ratio:g}x"
