"""The one loop that times arms in pairs with the default, until each verdict is clear."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from benchmarks.evaluators.interface import Evaluator, Failure, Point, by_launch
from tuner.clock import Clock
from tuner.search.bench import Bench
from tuner.storage.records import Stage
from tuner.validation.statistics import median_us, stalled

_MOST_ROUNDS = 16
_REPEATS = 3  # a median of three calls sheds an outlier
_HEAVY_REPEATS = 9  # an application's gain hangs on a few sizes, which cannot pool their evidence

Pairs = dict[Point, tuple[float, float]]  # of one round: the default's time, and the arm's


@dataclass
class Arm:
    """What is compared with the default, and what the comparison has found.

    With no export, its points are candidates, forced in the default's own launches. With one, they
    are ordinary calls, made in fresh launches under it.
    """

    points: Sequence[Point]  # the most telling first
    export: Evaluator | None = None
    urgent: Collection[Point] = ()  # worth running over the budget for, with all before them
    rounds: list[Pairs] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)  # under the export


@dataclass(frozen=True)
class _Launch:
    evaluator: Evaluator
    stage: Stage
    points: Sequence[Point]


@dataclass(frozen=True)
class _Round:
    """The times by which a round should end."""

    usual_s: float
    urgent_s: float  # for points that an arm needs
    last_s: float  # for points that other launches have timed already
    may_shorten: bool  # whether it leaves out its last points where time is short
    in_one_launch: bool


def compare(
    bench: Bench,
    arms: Sequence[Arm],
    series: str,
    still_open: Callable[[], Collection[Point]],
    until_s: float,
    fewest: int = 1,
    may_overrun: bool = False,
    in_one_launch: bool = False,
) -> None:
    """Add rounds to the arms: the `fewest`, and then more for the points that are `still_open`.

    A point that misses one of the fewest rounds is lost, so those `may_overrun` the budget. So
    may further rounds, while an application's heavy call is open.
    Rounds `in_one_launch` cost no start, so each takes only the open points, as far as time lasts.
    """
    clock, source = bench.clock, bench.evaluator.source
    until_s = until_s if source.launches else math.inf
    overrun_s = min(until_s + clock.overrun_s, clock.last_s)
    may_overrun = may_overrun and source.launches
    wanted: Collection[Point] = {point for arm in arms for point in arm.points}
    urgent, round_s = {point for arm in arms for point in arm.urgent}, 0.0
    for number in range(_MOST_ROUNDS if source.has_noise else fewest):
        stage, began_s, is_needed = Stage(series, number), clock.spent_s, number < fewest
        is_stored = bench.samples(replace(stage, launch=0)) or bench.samples(stage)
        is_pressing = may_overrun and not is_needed and any(map(bench.is_heavy, wanted))
        due_s = overrun_s if is_pressing else until_s
        if not wanted or not (is_needed or is_stored or began_s + 0.7 * round_s < due_s):
            break
        planned_s = end_s = due_s
        if may_overrun and (is_needed or is_pressing):
            planned_s, end_s = overrun_s, clock.last_s
        rounds_left = max(1, fewest - number)
        usual_s, urgent_s = (began_s + (s - began_s) / rounds_left for s in (due_s, planned_s))
        limits = _Round(usual_s, urgent_s, end_s, not 0 < number < fewest, in_one_launch)
        heats = _heats(bench, arms, wanted, stage)
        for index in range(len(heats)):
            _run(bench, heats[index:], urgent, limits)
        _pair_up(bench, arms, heats, stage)
        round_s = 0.0 if in_one_launch else clock.spent_s - began_s
        timed = {point for arm in arms for point in arm.rounds[-1]}
        wanted = timed if number + 1 < fewest and not in_one_launch else still_open()


def _heats(
    bench: Bench, arms: Sequence[Arm], wanted: Collection[Point], stage: Stage
) -> list[list[_Launch]]:
    """Group a round's points into heats, each of the launches whose times are compared."""
    own = [bench.heaviest_first(p for p in arm.points if p in wanted) for arm in arms]
    if not arms[0].export:
        groups = by_launch(bench.evaluator, own[0])
        # Every layout's first launch, which has most of its points, comes before any one's second.
        firsts = {group[0].job_shape: group for group in reversed(groups)}
        groups.sort(key=lambda group: group is not firsts[group[0].job_shape])
        in_turns = (
            [p for rival in group for p in (rival.under_default, rival)] for group in groups
        )
        return [
            [_Launch(bench.evaluator, replace(stage, launch=index), list(dict.fromkeys(points)))]
            for index, points in zip(count(), in_turns)
        ]
    by_job: dict[Hashable, list[Point]] = defaultdict(list)
    for point in dict.fromkeys(point for points in own for point in points):
        by_job[point.job_shape, bench.evaluator.launch_key(point)].append(point)
    heats = []
    for points in by_job.values():
        heat = [_Launch(bench.evaluator, stage, points)]
        for index, arm in enumerate(arms):
            if arm.export and (shared := [point for point in points if point in own[index]]):
                heat.append(_Launch(arm.export, _stage_of(stage, index), shared))
        # The default opens, as it should be the slowest. Then a drifting machine favours neither.
        heats.append(heat[::-1] if (stage.round or 0) % 2 else heat)
    return heats


def _stage_of(stage: Stage, arm: int) -> Stage:
    return replace(stage, launch=arm or None, under_export=True)


def _run(
    bench: Bench, heats: Sequence[Sequence[_Launch]], urgent: Collection[Point], limits: _Round
) -> None:
    """Make the first heat's launches. Where time is short, its first decides how far all get."""
    clock, heat = bench.clock, heats[0]
    calls_s: list[float] = []  # how long a launch may make urgent calls, and other ones
    left_out: set[Point] = set()
    for launch in heat:
        evaluator, stage, shape = launch.evaluator, launch.stage, launch.points[0].job_shape
        timed, began_s = bench.samples(stage), clock.spent_s
        # All of a point's samples in a stage are of one launch, also after a resume.
        points = [point for point in launch.points if point not in left_out and point not in timed]
        start_s = 0.0 if bench.latest or limits.in_one_launch else clock.launches_s([shape])
        is_deciding = limits.may_shorten and launch is heat[0]
        if points and began_s + start_s / 2 < limits.last_s:
            opening = points[:2] if len(heat) == 1 else points[:1]  # at least one whole pair
            opening += [*filter(evaluator.launch_key, points)][:1]  # which sets the launch's kind
            bench.measure(dict.fromkeys(opening, 1), stage, math.inf, evaluator)
            if evaluator.source.launches:
                clock.start_s = clock.start_s or (clock.spent_s - began_s) / clock.weight_of(shape)
            calls_s = calls_s or [
                _calls_s(clock, heats, s) for s in (limits.urgent_s, limits.usual_s)
            ]
            urgent_s, usual_s = (min(limits.last_s, clock.spent_s + each_s) for each_s in calls_s)
            last = max((i for i, point in enumerate(points) if point in urgent), default=0)
            ends_s = {
                point: (urgent_s if index <= last else usual_s) if is_deciding else limits.last_s
                for index, point in enumerate(points)
            }
            bench.measure(dict.fromkeys(points, 1), stage, ends_s, evaluator)
            is_one_shot = evaluator.launch_key(points[0].under_default)  # a repeat is a new launch
            if evaluator.source.has_noise and not (is_one_shot or limits.in_one_launch):
                # Launches differ more than calls do, so each set of repeats may cost half a start.
                until_s = min(urgent_s, clock.spent_s + clock.start_s / 2)
                for point in stalled(timed):
                    bench.measure({point: _REPEATS}, stage, until_s, evaluator)
                every = dict.fromkeys(filter(timed.__contains__, points), _REPEATS)
                heavy = dict.fromkeys(filter(bench.is_heavy, every), _HEAVY_REPEATS)
                for repeats in (heavy, every):
                    until_s = min(usual_s, clock.spent_s + clock.start_s / 2)
                    bench.measure(repeats, stage, until_s, evaluator)
            if not limits.in_one_launch:
                bench.close(evaluator)
        if is_deciding:
            left_out = {point for point in launch.points if point not in timed}


def _calls_s(clock: Clock, heats: Sequence[Sequence[_Launch]], end_s: float) -> float:
    """Return how long the first launch, now running, may make calls so that all end in time."""
    launches = [(launch.points[0].job_shape, launch.points) for heat in heats for launch in heat]
    calls = [clock.weight_of(shape) * len(points) for shape, points in launches]
    for_calls_s = end_s - clock.spent_s - clock.launches_s(shape for shape, _ in launches[1:])
    return max(clock.start_s / 4, for_calls_s * calls[0] / sum(calls))


def _pair_up(
    bench: Bench, arms: Sequence[Arm], heats: Sequence[Sequence[_Launch]], stage: Stage
) -> None:
    """Add this round to each arm."""
    for index, arm in enumerate(arms):
        if arm.export:
            stages = [(stage, _stage_of(stage, index))]
            arm.failures = list(bench.failures(_stage_of(stage, index)).values())
        else:
            stages = [(launch.stage, launch.stage) for (launch,) in heats]
        arm.rounds.append(
            {
                point: (median_us(plain[point.under_default]), median_us(own[point]))
                for plain, own in (map(bench.samples, pair) for pair in stages)
                for point in arm.points
                if point in own and point.under_default in plain
            }
        )
