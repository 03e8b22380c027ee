"""The search's leaders against the default, interleaved, in calls that it has not seen."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from tuner.search.bench import Bench
from tuner.search.problem import Cell, Estimate, Ranking
from tuner.storage.records import Speedup
from tuner.validation.paired import Arm, compare
from tuner.validation.statistics import LEAST_GAIN, speedups

_TIE = 1.02
_WORTH_CONFIRMING, _WORTH_VERIFYING = 1.05, 1.15
_NEAR = 1.06
_WORTH_A_LAUNCH = 1.03
_FINALISTS = 3
_ROUNDS_FOR_TIES = 3
_STARTS_TO_AFFORD_ONE = 5  # that would fit in the time
# A forced algorithm skips the walk through MPICH's trees, which the same choice in a file does not.
_FORCING_SAVES_US = 0.1


def finalists(
    ranking: Ranking, launch_key: Callable[[Point], Hashable] = lambda point: None
) -> dict[Cell, list[Candidate]]:
    """Return each cell's leader and those near it. One that leads elsewhere saves a rule."""
    ranking = _in_few_launches(ranking, launch_key)
    leaders = {estimates[0].candidate for estimates in ranking.values() if estimates}
    chosen = {}
    for cell, estimates in ranking.items():
        rivals = list(takewhile(lambda estimate: not estimate.candidate.is_default, estimates))
        # Each finalist costs launches, and some are only the default under another name.
        default_us = _default_us(estimates)
        rivals = [rival for rival in rivals if rival.time_us * _WORTH_CONFIRMING <= default_us]
        near = [rival.candidate for rival in rivals[1:] if _is_near(rival, rivals[0])]
        near.sort(key=lambda candidate: candidate not in leaders)
        chosen[cell] = [*(rival.candidate for rival in rivals[:1]), *near][:_FINALISTS]
    return chosen


def _default_us(estimates: Sequence[Estimate]) -> float:
    return next((e.time_us for e in estimates if e.candidate.is_default), math.inf)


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
        if loss(kept.keys() - {least_missed}) > _WORTH_A_LAUNCH:
            break
        del kept[least_missed]
    return {cell: list(left(cell, set(kept))) for cell in ranking}


def speedups_over_default(
    bench: Bench, points: Iterable[Point], series: str, until_s: float
) -> dict[Point, Speedup]:
    """Return each point's speed-up over the default, timed in turns with it in the same launches.

    Where time is short, large sizes go, and the search's own launch makes the first round:
    verification still has fresh ones.
    """
    clock, source = bench.clock, bench.evaluator.source
    if until_s - clock.spent_s >= _STARTS_TO_AFFORD_ONE * clock.start_s:
        bench.close()
    arm = Arm(sorted(dict.fromkeys(points), key=lambda p: (p.shape.ranks, p.size_bytes)))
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


def undecided_leaders(
    contenders: Mapping[Cell, Sequence[Candidate]],
    confirmed: Mapping[Point, Speedup],
    ranking: Ranking,
    has_failed: Callable[[Point], bool],
) -> dict[Cell, Candidate]:
    """Return the best contender where time ran out, if all that was seen shows a clear gain."""
    leaders = {}
    for cell, rivals in contenders.items():
        points = [cell.point(candidate) for candidate in rivals]
        timed = {point.candidate: confirmed[point] for point in points if point in confirmed}
        if not points or any(map(has_failed, points)) or any(map(is_gain, timed.values())):
            continue
        ratios = {candidate: speedup.ratio for candidate, speedup in timed.items()}
        searched = _default_us(ranking[cell]) / ranking[cell][0].time_us
        if min(searched, max(ratios.values(), default=searched)) >= _WORTH_VERIFYING:
            leaders[cell] = max(ratios, key=ratios.__getitem__, default=rivals[0])
    return leaders


def is_gain(speedup: Speedup) -> bool:
    return speedup.low > 1 and speedup.ratio >= LEAST_GAIN


def winners(
    contenders: Mapping[Cell, Sequence[Candidate]],
    confirmed: Mapping[Point, Speedup],
    default: Candidate,
    ranking: Ranking | None = None,
) -> dict[Cell, Candidate]:
    """Return each cell's best confirmed gain. Among ties, take the one that makes fewest rules.

    Confirmation alone says what is a gain. Which is the best, the search's `ranking` helps to say.
    """
    cells = sorted(contenders)
    tied = {
        cell: _tied(cell, contenders[cell], confirmed, (ranking or {}).get(cell, [])) or [default]
        for cell in cells
    }
    chosen: dict[Cell, Candidate] = {}

    def reach(candidate: Candidate, cell: Cell) -> tuple[bool, int, int]:
        same_shape = [other for other in cells if other.shape == cell.shape]
        index = same_shape.index(cell)
        continues = index > 0 and chosen[same_shape[index - 1]] == candidate
        ahead = takewhile(lambda other: candidate in tied[other], same_shape[index:])
        return continues, len(list(ahead)), sum(candidate in tied[other] for other in cells)

    for cell in cells:
        chosen[cell] = max((reach(c, cell), -i, c) for i, c in enumerate(tied[cell]))[-1]
    return chosen


def _tied(
    cell: Cell,
    candidates: Sequence[Candidate],
    confirmed: Mapping[Point, Speedup],
    estimates: Sequence[Estimate],
) -> list[Candidate]:
    found = {c: confirmed[cell.point(c)] for c in candidates if cell.point(c) in confirmed}
    gains = {candidate: speedup.ratio for candidate, speedup in found.items() if is_gain(speedup)}
    searched_us = {estimate.candidate: estimate.time_us for estimate in estimates}
    if searched_us.keys() >= gains.keys():
        gains = {c: math.sqrt(gain / searched_us[c]) for c, gain in gains.items()}
    best_first = sorted(gains, key=gains.__getitem__, reverse=True)
    return [c for c in best_first if gains[c] * _TIE >= gains[best_first[0]]]
