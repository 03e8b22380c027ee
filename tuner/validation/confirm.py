"""The search's leaders against the default, interleaved, in calls that it has not seen."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from tuner.search.bench import Bench
from tuner.search.problem import Cell, Estimate, Ranking
from tuner.search.steady import Gains, steadiest, tie_in
from tuner.storage.records import Speedup
from tuner.validation.paired import Arm, compare
from tuner.validation.race import one_launch
from tuner.validation.statistics import LEAST_GAIN, WORTH_A_CHANGE, speedups

_WORTH_CONFIRMING, _CLEAR_LEAD = 1.05, 1.2
_NEAR = 1.06
_FINALISTS = 3
_ROUNDS_FOR_TIES = 3
_STARTS_TO_AFFORD_ONE = 5  # that would fit in the time
# A forced algorithm skips the walk through MPICH's trees, which the same choice in a file does not.
_FORCING_SAVES_US = 0.1

Contenders = Mapping[Cell, Sequence[Candidate]]


def finalists(
    ranking: Ranking,
    launch_key: Callable[[Point], Hashable] = lambda point: None,
    weigh: Callable[[Cell], float] = lambda cell: 1.0,
) -> dict[Cell, list[Candidate]]:
    """Return each cell's best that also suits its neighbours, then its leader and those near it."""
    ranking = _in_few_launches(ranking, launch_key)
    # Each finalist costs launches, and some are only the default under another name.
    gains = {
        cell: {c: gain for c, gain in _searched(estimates).items() if gain >= _WORTH_CONFIRMING}
        for cell, estimates in ranking.items()
    }
    chosen: dict[Cell, list[Candidate]] = {cell: [] for cell in ranking}
    for cell, steady in steadiest(gains, tie_in(ranking), weigh).items():
        rivals = [estimate for estimate in ranking[cell] if estimate.candidate in gains[cell]]
        near = (rival.candidate for rival in rivals if _is_near(rival, rivals[0]))
        chosen[cell] = list(dict.fromkeys([steady, *near]))[:_FINALISTS]
    return chosen


def _searched(estimates: Sequence[Estimate]) -> dict[Candidate, float]:
    """Return each candidate's speed-up, as the search estimates it."""
    default_us = next((e.time_us for e in estimates if e.candidate.is_default), None)
    return {e.candidate: default_us / e.time_us for e in estimates} if default_us else {}


def _is_near(rival: Estimate, leader: Estimate) -> bool:
    return rival.time_us <= leader.time_us * _NEAR * math.exp(2 * leader.log_error)


def _in_few_launches(ranking: Ranking, launch_key: Callable[[Point], Hashable]) -> Ranking:
    """Drop each kind of launch whose candidates make no cell more than a little faster."""
    keys = {cell: [launch_key(cell.point(e.candidate)) for e in ranking[cell]] for cell in ranking}

    def left(cell: Cell, kept: set[Hashable]) -> Iterator[Estimate]:
        pairs = zip(ranking[cell], keys[cell], strict=True)
        return (e for e, key in pairs if not key or key in kept or e.candidate.is_default)

    def loss(kept: set[Hashable]) -> float:
        return max(next(left(c, kept)).time_us / ranking[c][0].time_us for c in ranking)

    kept = dict.fromkeys(key for cell in ranking for key in keys[cell] if key)
    while kept:
        least_missed = min(kept, key=lambda key: loss(kept.keys() - {key}))
        if loss(kept.keys() - {least_missed}) > max(WORTH_A_CHANGE, tie_in(ranking)):
            break
        del kept[least_missed]
    return {cell: list(left(cell, set(kept))) for cell in ranking}


def speedups_over_default(
    bench: Bench,
    points: Iterable[Point],
    series: str,
    until_s: float,
    runners_up: Iterable[Point] = (),
) -> dict[Point, Speedup]:
    """Return each point's speed-up over the default, timed in turns with it in the same launches.

    Where time is short, the runners-up go and then the large sizes, and the search's own launch
    makes the first round: verification still has fresh ones.
    """
    clock, source = bench.clock, bench.evaluator.source
    if until_s - clock.spent_s >= _STARTS_TO_AFFORD_ONE * clock.start_s:
        bench.close()
    turns = dict.fromkeys(runners_up, 1) | dict.fromkeys(points, 0)
    arm = Arm(sorted(turns, key=lambda p: (p.shape.ranks, turns[p], p.size_bytes)))
    handicap_us = _FORCING_SAVES_US if source.is_real else 0.0

    def found() -> dict[Point, Speedup]:
        ratios = defaultdict(list)
        for point, (default_us, own_us) in (item for each in arm.rounds for item in each.items()):
            if not bench.has_failed(point):
                ratios[point].append(default_us / (own_us + handicap_us))
        return speedups(ratios, exact=not source.has_noise)

    def still_open() -> list[Point]:
        sound = [point for point in arm.points if not bench.has_failed(point)]
        return _still_open(sound, found(), for_ties_too=len(arm.rounds) < _ROUNDS_FOR_TIES)

    needs = Counter(map(bench.evaluator.launch_key, arm.points))
    commonest_first = sorted(arm.points, key=lambda p: -needs[bench.evaluator.launch_key(p)])
    with one_launch(bench.evaluator, commonest_first):
        compare(bench, [arm], series, still_open, until_s)
    return found()


def _still_open(
    points: Sequence[Point], found: Mapping[Point, Speedup], for_ties_too: bool
) -> list[Point]:
    """Return those that could lead their cell, and whose gain or place is still in doubt."""
    by_cell = defaultdict(list)
    for point, speedup in found.items():
        by_cell[point.under_default].append(speedup)

    def is_open(own: Speedup, rivals: Sequence[Speedup]) -> bool:
        contenders = [each for each in rivals if each.high > max(r.low for r in rivals)]
        is_doubtful = own.low <= LEAST_GAIN < own.high or (for_ties_too and len(contenders) > 1)
        return own in contenders and is_doubtful

    return [p for p in points if p not in found or is_open(found[p], by_cell[p.under_default])]


def is_gain(speedup: Speedup, bar: float = LEAST_GAIN) -> bool:
    return speedup.low > 1 and speedup.ratio >= bar


def winners(
    contenders: Contenders,
    confirmed: Mapping[Point, Speedup],
    default: Candidate,
    bar: float = LEAST_GAIN,
) -> dict[Cell, Candidate]:
    """Return each cell's best confirmed gain. Among ties, take the one that makes fewest rules."""
    gains = {
        cell: {c: s.ratio for c, s in _timed(cell, rivals, confirmed).items() if is_gain(s, bar)}
        for cell, rivals in contenders.items()
    }
    return dict.fromkeys(sorted(contenders), default) | steadiest(gains)


def worth_verifying(
    contenders: Contenders, confirmed: Mapping[Point, Speedup], ranking: Ranking
) -> Gains:
    """Return the contenders that hold, each with the mean of its searched and confirmed gain.

    Where time ran out before a verdict, one goes on if all that was seen of it shows a gain.
    """
    gains = {}
    for cell, rivals in contenders.items():
        searched, timed = _searched(ranking[cell]), _timed(cell, rivals, confirmed)
        means = {c: math.sqrt(s.ratio * searched.get(c, s.ratio)) for c, s in timed.items()}
        gains[cell] = {
            candidate: means[candidate]
            for candidate, found in timed.items()
            if is_gain(found)
            or (found.ratio > 1 and min(found.high, means[candidate]) >= LEAST_GAIN)
        }
        if not timed:
            gains[cell] = {c: searched[c] for c in rivals if searched.get(c, 1) >= _CLEAR_LEAD}
    return gains


def _timed(
    cell: Cell, rivals: Sequence[Candidate], confirmed: Mapping[Point, Speedup]
) -> dict[Candidate, Speedup]:
    return {c: confirmed[cell.point(c)] for c in rivals if cell.point(c) in confirmed}
