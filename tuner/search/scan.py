"""Look for cliffs: time the default of many collectives, and its rivals where it seems slow.

Each step takes the one call that promises most for its cost. That is a larger size, a rival at a
size, or a size between two others that narrows a cliff's edge.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median, median_low

import numpy as np
from scipy.special import expit

from algorithms.candidate import Candidate
from algorithms.compositions import is_selectors, parts_of
from algorithms.mpich.terms import DOUBLE_BYTES
from benchmarks.evaluators.interface import Point, Sample
from tuner.search.bench import Bench
from tuner.search.problem import Cell, Problem
from tuner.search.rules import WORTH_THE_SELECTOR, between
from tuner.search.state import MeasuringCost
from tuner.storage.records import AuditedSize
from tuner.workload.weights import size_distance

# What a call is worth, beside a rival that is sure to show a cliff: that is worth log(speed-up).
_NEW_SIZE, _FIRST_RIVAL, _SIZE_BETWEEN = 0.4, 0.2, 0.02
_FOR_AN_EDGE, _FOR_A_STEP, _FOR_A_BETTER_CHOICE, _FOR_A_SECOND_LOOK = 0.1, 0.5, 0.1, 0.2
_LEAST_WORTH = 0.01  # that calls like this one must bring if they took the whole time
# How far off an estimate of a rival's log time may be: by the model alone, and by other sizes.
_MODELS_DOUBT, _LEAST_DOUBT, _DOUBT_PER_DOUBLING = 0.25, 0.05, 0.025
_MOST_TRIES = 2  # of one call
_EDGES_CONTRAST = 1.15  # between two neighbours' speed-ups; less may be noise
_SHARP_EDGE, _WIDE_GAP = 1.25, 2.5  # ratios of neighbouring sizes
_MOST_FOR_ONE_CALL = 0.06  # of the time, since a cliff needs about eight such calls
_COST_EXPONENT = 0.85  # gain per second alone would starve the large sizes

DefaultRan = Callable[[str, Cell], Candidate | None]


@dataclass(frozen=True)
class _Call:
    point: Point
    worth: float
    expected_us: float


def scan(
    problems: Sequence[Problem], default_ran: DefaultRan, bench: Bench, until_s: float, bar: float
) -> list[AuditedSize]:
    """Measure until nothing is worth its cost or the time is up. A cliff is a gain of `bar`."""
    clock, cost = bench.clock, MeasuringCost()
    whole_s, curves = until_s - clock.spent_s, dict[str, _Curve]()
    curves |= {p.baseline.collective: _Curve(p, default_ran, bench, bar, curves) for p in problems}
    calls = {name: list(curve.calls()) for name, curve in curves.items()}
    while (left_s := until_s - clock.spent_s) > 0:
        offered = [call for own in calls.values() for call in own]
        worth = np.array([call.worth for call in offered])
        costs_s = cost.sample_s(np.array([call.expected_us for call in offered]), np.zeros(1))
        is_wanted = costs_s <= min(_MOST_FOR_ONE_CALL * whole_s, left_s)
        is_wanted &= worth * whole_s >= _LEAST_WORTH * costs_s
        if not is_wanted.any():
            break
        point = offered[np.argmax(is_wanted * worth / costs_s**_COST_EXPONENT)].point
        began_s, had, runs = clock.spent_s, len(bench.samples().get(point, ())), bench.latest
        bench.sample(point)
        new = bench.samples().get(point, [])[had:]
        if runs and new:
            cost.update(0, 1, new[0].time_us * 1e-6, 0.0, clock.spent_s - began_s)
        curve = curves[name := point.candidate.collective]
        curve.note(point, new)
        calls[name] = list(curve.calls())
    return [finding for curve in curves.values() for finding in curve.findings()]


class _Curve:
    """What is known of one collective over its sizes, and what could be timed next."""

    def __init__(
        self,
        problem: Problem,
        default_ran: DefaultRan,
        bench: Bench,
        bar: float,
        others: Mapping[str, "_Curve"],
    ) -> None:
        self._problem, self._bench, self._bar, self._others = problem, bench, bar, others
        self._default, self._shape = problem.baseline, problem.cells[0].shape
        self._default_ran = default_ran
        sizes = [cell.size_bytes for cell in problem.cells]
        self._switches = list(_switches(self._ran, sizes[0], sizes[-1]))
        # Each of the default's algorithms gets a size, however narrow its range.
        for last, next_last in pairwise(self._switches):
            if not any(last < size <= next_last for size in sizes):
                sizes.append(_size_between(last, next_last) or next_last)
        self._ladder = sorted(sizes)
        self._times_us: dict[Candidate, dict[int, float]] = {self._default: {}}
        self._errors: dict[Point, float] = {}  # the measured time over the predicted one
        self._samples_us: dict[Point, list[float]] = defaultdict(list)
        self._tries = Counter[Point]()

    def note(self, point: Point, samples: Sequence[Sample]) -> None:
        """Take in a call that was tried. Earlier commands' samples may be of other nodes."""
        self._tries[point] += 1
        self._samples_us[point] += [sample.time_us for sample in samples]
        if samples:
            time_us = max(1e-3, median_low(self._samples_us[point]))  # a stall only adds time
            self._times_us.setdefault(point.candidate, {})[point.size_bytes] = time_us
            self._errors[point] = time_us / self._predicted_us(point.candidate, point.size_bytes)

    def findings(self) -> Iterator[AuditedSize]:
        for size, default_us in sorted(self._times_us[self._default].items()):
            best = self._best(size)
            times = (default_us, best, self._times_us[best][size])
            yield AuditedSize(self._default.collective, size, self._ran(size), *times)

    def calls(self) -> Iterator[_Call]:
        """Yield what could be timed next."""
        timed = sorted(self._times_us[self._default])
        errors = [error for curve in self._others.values() for error in curve._errors.values()]
        error = median(errors or [1.0])
        rivals = {size: list(self._rival_calls(size, error)) for size in timed}
        # One rival's time says much about the others', so each collective gets one early.
        least = 0.0 if len(self._times_us) > 1 else _FIRST_RIVAL
        for call in (call for own in rivals.values() for call in own):
            yield replace(call, worth=call.worth + least)
        sizes = dict.fromkeys([s for s in self._ladder if s not in timed][:1], _NEW_SIZE)
        for below, above in pairwise(timed):
            sizes |= self._between(below, above)
        for size, worth in sizes.items():
            if self._tries[self._point(self._default, size)] < _MOST_TRIES:
                yield self._call(
                    self._default, size, worth, self._guess(self._default, size, error)[0]
                )

    def _rival_calls(self, size: int, error: float) -> Iterator[_Call]:
        default_us, is_cliff = self._times_us[self._default][size], self._is_cliff(size)
        best_us = self._times_us[self._best(size)][size]
        target_us = best_us / WORTH_THE_SELECTOR if is_cliff else default_us / self._bar

        def worth_of(time_us: float, doubt: float) -> float:
            chance = float(expit(math.log(target_us / time_us) / doubt))
            return chance * math.log(max(self._bar, default_us / time_us))

        for_a_step = _FOR_A_STEP * worth_of(self._smooth_us(size), _LEAST_DOUBT)
        for rival in self._rivals(size):
            expected_us, doubt = self._guess(rival, size, error)
            worth, tries = worth_of(expected_us, doubt), self._tries[self._point(rival, size)]
            if not tries:
                worth = _FOR_A_BETTER_CHOICE * worth if is_cliff else max(worth, for_a_step)
                yield self._call(rival, size, worth, expected_us)
            elif tries == 1 and not is_cliff and doubt < _MODELS_DOUBT:
                yield self._call(rival, size, _FOR_A_SECOND_LOOK * worth, expected_us)

    def _between(self, below: int, above: int) -> dict[int, float]:
        """Return the size that best shows what lies between two, if any does, with its worth."""
        gains = [self._gain(size) for size in (below, above)]
        contrast = max(gains) / min(gains)
        is_another = self._ran(below) != self._ran(above)
        is_edge = max(gains) >= self._bar and (contrast >= _EDGES_CONTRAST or is_another)
        is_edge &= min(gains) < self._bar or contrast >= self._bar or is_another
        worth = (
            _FOR_AN_EDGE * math.log(max(contrast, _EDGES_CONTRAST)) if is_edge else _SIZE_BETWEEN
        )
        deeper = below if gains[0] > gains[1] else above
        if (
            is_edge
            and contrast >= self._bar
            and self._tries[self._point(self._default, deeper)] == 1
        ):
            return {deeper: worth}  # a stall must not pass for an edge
        # A cliff mostly ends just where the default takes another algorithm.
        for last in self._switches if is_edge else ():
            sides = (last, last + DOUBLE_BYTES)[:: 1 if deeper == below else -1]
            for size in (side for side in sides if below < side < above):
                return {size: worth}
        middle = _size_between(below, above)
        is_wide = above > below * (_SHARP_EDGE if is_edge else _WIDE_GAP)
        worth *= min(1.0, math.log(above / below, 4))
        return {middle: worth} if middle and is_wide else {}

    def _smooth_us(self, size: int) -> float:
        """Return the most that the default should take, going by its own other sizes."""
        times_us = self._times_us[self._default]
        return min(time_us * max(1.0, size / (other or 1)) for other, time_us in times_us.items())

    def _guess(self, candidate: Candidate, size: int, error: float) -> tuple[float, float]:
        """Return a time and its doubt: the model's, corrected by its algorithm's nearest sample.

        A composition that has none takes what its parts took.
        """
        predicted_us = self._predicted_us(candidate, size)
        doubts = {
            point: _LEAST_DOUBT * (1 + (point.candidate != candidate))
            + _DOUBT_PER_DOUBLING * size_distance(point.size_bytes, size) / math.log(2)
            for point in self._errors
            if point.candidate.algorithm == candidate.algorithm
            and (point.candidate, point.size_bytes) != (candidate, size)
        }
        if doubts:
            nearest = min(doubts, key=doubts.__getitem__)
            return predicted_us * self._errors[nearest], min(_MODELS_DOUBT, doubts[nearest])
        parts = parts_of(candidate, self._shape.ranks, size)
        if parts and all(name in self._others for name, _ in parts):
            parts_us = (self._others[name]._default_us(each, error) for name, each in parts)
            return sum(parts_us), _MODELS_DOUBT
        return predicted_us * error, _MODELS_DOUBT

    def _default_us(self, size: int, error: float) -> float:
        return self._times_us[self._default].get(size) or self._guess(self._default, size, error)[0]

    def _predicted_us(self, candidate: Candidate, size: int) -> float:
        assert self._problem.predict_us
        return max(1e-3, self._problem.predict_us(self._point(candidate, size)))

    def _rivals(self, size: int) -> list[Candidate]:
        offered = self._problem.candidates(self._cell(size))
        return [c for c in offered if not self._bench.has_failed(self._point(c, size))]

    def _timed_rivals(self, size: int) -> list[Candidate]:
        return [rival for rival in self._rivals(size) if size in self._times_us.get(rival, ())]

    def _best(self, size: int) -> Candidate:
        """Return the best rival that was timed at this size, or else the default."""

        def handicapped_us(rival: Candidate) -> float:
            return self._times_us[rival][size] * WORTH_THE_SELECTOR ** is_selectors(rival)

        timed, limit_us = self._timed_rivals(size), self._times_us[self._default][size] / self._bar
        clear = [rival for rival in timed if self._times_us[rival][size] <= limit_us]
        return min(clear or timed, key=handicapped_us, default=self._default)

    def _gain(self, size: int) -> float:
        return max(
            1.0, self._times_us[self._default][size] / self._times_us[self._best(size)][size]
        )

    def _is_cliff(self, size: int) -> bool:
        return self._gain(size) >= self._bar

    def _call(self, candidate: Candidate, size: int, worth: float, expected_us: float) -> _Call:
        weight = self._problem.weigh(self._cell(size))
        return _Call(self._point(candidate, size), worth * weight, expected_us)

    def _ran(self, size: int) -> Candidate | None:
        return self._default_ran(self._default.collective, self._cell(size))

    def _cell(self, size: int) -> Cell:
        return Cell(self._shape, size)

    def _point(self, candidate: Candidate, size: int) -> Point:
        return Point(self._shape, candidate, size)


def _switches(ran: Callable[[int], Candidate | None], first: int, last: int) -> Iterator[int]:
    """Yield the last size of each of the default's algorithms, where the library tells them."""
    if last - first > DOUBLE_BYTES and (last > 2 * first or ran(first) != ran(last)):
        middle = max(first + DOUBLE_BYTES, between(first, last) // DOUBLE_BYTES * DOUBLE_BYTES)
        yield from _switches(ran, first, middle)
        yield from _switches(ran, middle, last)
    elif ran(first) != ran(last):
        yield first


def _size_between(below: int, above: int) -> int | None:
    """Return a round size of whole doubles near the middle, if there is one."""
    middle = between(below, above)
    unit = max(DOUBLE_BYTES, 1 << max(0, middle.bit_length() - 4))
    size = round(middle / unit) * unit
    return size if below < size < above else None
