"""One collective's part in an extension: its rivals, and the rules of those that win."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from itertools import pairwise, product

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import takes_one_choice
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import Point
from tuner.clock import Clock
from tuner.extend.problem import evidence_in, goal_of, problem_for
from tuner.library import Bundle
from tuner.pipeline.one_choice import is_usual
from tuner.pipeline.raced import rules_from_race, whole_reach
from tuner.pipeline.rig import Rig
from tuner.plan import Plan
from tuner.run import Run
from tuner.search.carry import Carrier, LaunchKey
from tuner.search.problem import Cell, Problem, delivered_by
from tuner.search.rules import WORTH_THE_SELECTOR
from tuner.search.steady import steadiest
from tuner.storage.records import Goal, Speedup
from tuner.validation.confirm import is_gain
from tuner.validation.race import Raced
from tuner.validation.statistics import LEAST_GAIN, geometric_mean, is_slower
from tuner.workload.weights import size_distance

# When each part of the thinking ends, as a share of its time. A promising bundle may run over.
_FOR_THE_LAUNCH, _FOR_EVERY_OTHER_SIZE, _FOR_A_BUNDLE = 0.6, 0.8, 2.0
_TREES_FOR_A_BUNDLE = 2
_PROMISING = 1.05
_MOST_PROMISE = 30.0  # which also stands for one that the model was not asked about
_DOUBT = 0.1  # of the model, in log time
_NEIGHBOURS_LOSS = 1.03
_MOST_RANKS_FOR_STAND_INS = 4096
_WORTH_A_RULE = 1.15  # what a further rule must gain at one size


@dataclass
class Contest:
    """One collective's rivals."""

    carrier: Carrier
    shortlists: dict[Cell, list[Candidate]] = field(default_factory=dict)
    bundle: Bundle | None = None  # a pin, or the selector's topology tree
    is_usual: Callable[[Point], bool] = lambda point: False  # only the default, by its own name

    @classmethod
    def all_of(cls, run: Run, rig: Rig, launch_key: LaunchKey, clock: Clock) -> list["Contest"]:
        """Shortlist the run's collectives, each with an equal part of the model's time."""
        evidence, [shape] = evidence_in(run), rig.library.setup.shapes
        goals = {row.collective: goal_of(run, row.collective) for row in run.result.rows}
        problems = (problem_for(rig, shape, name, goal) for name, goal in goals.items())
        problems_left = [problem for problem in problems if problem.cells]
        placement = rig.library.setup.placement(shape)
        contests, until_s = [], clock.spent_s + clock.shortlisting_s
        while problems_left:
            end_s = clock.spent_s + (until_s - clock.spent_s) / len(problems_left)
            problem = problems_left.pop(0)
            name = problem.baseline.collective
            contests.append(contest := cls(Carrier(problem, placement, evidence(name))))
            contest.is_usual = partial(is_usual, rig.library)
            contest._shortlist(run, rig, goals[name], launch_key, clock, end_s)
        return contests

    @property
    def problem(self) -> Problem:
        return self.carrier.problem

    @property
    def name(self) -> str:
        return self.problem.baseline.collective

    def _shortlist(
        self, run: Run, rig: Rig, goal: Goal, launch_key: LaunchKey, clock: Clock, end_s: float
    ) -> None:
        def key_of(point: Point) -> Hashable:  # the selector goes with any other settings
            return None if is_selectors(point.candidate) else launch_key(point)

        carrier, length_s = self.carrier, end_s - clock.spent_s
        coarse = _coarse(self.problem.cells)

        def until(share: float) -> Callable[[], bool]:
            return lambda: clock.spent_s < end_s - (1 - share) * length_s

        carrier.think(coarse, until(_FOR_THE_LAUNCH))
        self.bundle = self._bundle(run, rig, goal, until(_FOR_A_BUNDLE))
        chosen = key_of(self.bundle.points[0]) if self.bundle else carrier.best_launch(key_of)

        def admits(point: Point) -> bool:
            return key_of(point) in (None, chosen)

        carrier.think(coarse, until(_FOR_EVERY_OTHER_SIZE), admits)
        carrier.think(self.problem.cells, until(1), admits)
        self.shortlists = carrier.shortlists(admits)

    def _bundle(
        self, run: Run, rig: Rig, goal: Goal, has_time: Callable[[], bool]
    ) -> Bundle | None:
        """Return the best use of a topology tree, if it promises more than files can give.

        All of a folder's pins are set together, so one that has any can take no others.
        """
        held, cells, carrier = run.result.plan, _coarse(self.problem.cells), self.carrier
        if held.pins:
            own = (pin.candidate for pin in held.only(self.name).pins)
            return next(
                (Bundle(Delivery.ENVIRONMENT, dict.fromkeys(cells, c), 1) for c in own), None
            )
        ranking = {cell: ranked for cell, ranked in carrier.ranking.items() if cell in cells}
        free = delivered_by(ranking, Delivery.FILE, Delivery.PRELOAD)
        gains = {cell: free[cell][0].time_us / ranking[cell][0].time_us for cell in ranking}
        ahead = sorted((c for c in gains if gains[c] >= LEAST_GAIN), key=lambda c: -gains[c])
        trees = [*dict.fromkeys(ranking[cell][0].candidate for cell in ahead)][:_TREES_FOR_A_BUNDLE]
        if not trees or len(ranking) < len(cells):
            return None
        problem = replace(self.problem, cells=tuple(cells))
        for bundle in rig.library.bundles(problem, ranking, goal.policy, held, has_time, trees):
            is_allowed = (
                bundle.delivery is not Delivery.FILE and bundle.promises <= goal.policy.promises
            )
            if is_allowed and bundle.gain >= _PROMISING:
                return bundle
        return None

    def drop_calls_over(self, longest_us: float) -> None:
        """Leave out the sizes from the first at which the default should take longer than this."""
        for cell in self.problem.cells:
            if self.carrier.time_us(cell, self.problem.baseline) > longest_us:
                self.shortlists = {c: rivals for c, rivals in self.shortlists.items() if c < cell}

    @property
    def rivals(self) -> list[Point]:
        return [cell.point(rival) for cell, rivals in self.shortlists.items() for rival in rivals]

    @property
    def opening(self) -> list[Point]:
        """What is timed first: every other size's best rival, and what stands or falls whole."""
        cells, points = list(self.shortlists), self.bundle.points if self.bundle else []
        for cell in cells:
            if cell in _coarse(cells) or self.problem.weigh(cell) > 1:
                rivals = self.shortlists[cell]
                promising = [r for r in rivals if self.carrier.promise(cell, r) >= _PROMISING]
                points += map(cell.point, promising[:1])
        if takes_one_choice(self.name):
            for choice in self._for_all_sizes(cells):
                points += whole_reach(choice, self.problem.cells)
        return points

    def worth(self, point: Point, raced: Mapping[Point, Raced]) -> float:
        """Return what timing a rival may add to the gains so far, for the time that it takes."""
        carrier, cell = self.carrier, Cell(point.shape, point.size_bytes)
        seen = [
            each.speedup.ratio
            for p, each in raced.items()
            if p.under_default == point.under_default
        ]
        promises = {r: min(carrier.promise(cell, r), _MOST_PROMISE) for r in self.shortlists[cell]}
        # A size that nothing was timed at gets the winner next to it.
        have = max([1.0, *(seen or [max(promises.values()) / _NEIGHBOURS_LOSS])])
        lead = math.log(promises[point.candidate] / have)
        gain = max(0.0, lead) + _DOUBT * math.exp(min(0.0, lead) / _DOUBT)
        return self._for_its_time(cell, gain)

    def urgency(self, point: Point) -> float:
        """Return what a point of the opening promises, for the time that it takes."""
        cell = min(self.problem.cells, key=lambda c: size_distance(c.size_bytes, point.size_bytes))
        promise = min(self.carrier.promise(cell, point.candidate), _MOST_PROMISE)
        return self._for_its_time(cell, math.log(max(promise, _PROMISING)))

    def _for_its_time(self, cell: Cell, gain: float) -> float:
        sizes, default = (cell, self.problem.cells[0]), self.problem.baseline
        own_us, least_us = (self.carrier.time_us(each, default) for each in sizes)
        return self.problem.weigh(cell) * gain * math.sqrt(least_us / own_us if own_us else 1.0)

    def _for_all_sizes(self, cells: Sequence[Cell]) -> list[Candidate]:
        """Return the library's rival on the most shortlists, for a file that takes only one."""
        listed = [c for cell in cells for c in self.shortlists[cell] if not is_selectors(c)]
        return sorted(listed, key=lambda candidate: -listed.count(candidate))[:1]

    def plan(self, found: Mapping[Point, Speedup]) -> Plan:
        """Return the winners' rules, without a pin."""
        own = {p: s for p, s in found.items() if p.candidate.collective == self.name}
        own |= dict.fromkeys(filter(self.is_usual, own), Speedup(1.0, 1.0, 1.0))
        trees = set(self.bundle.choices.values()) if self.bundle else set()
        if self.bundle and self.bundle.delivery is Delivery.ENVIRONMENT:
            own = {point: own[point] for point in own if point.candidate not in trees}
        own = own if takes_one_choice(self.name) else self._steady(own)
        plan = rules_from_race(self.name, self.problem.cells, own)
        plan = rules_from_race(self.name, self.problem.cells, own | dict(self._gaps(plan, own)))
        return Plan(
            tuple(
                replace(rule, delivery=Delivery.PRELOAD) if rule.candidate in trees else rule
                for rule in plan.rules
            )
        )

    def _steady(self, found: Mapping[Point, Speedup]) -> dict[Point, Speedup]:
        """Keep at each size the gain that makes for few rules, since each takes long to prove.

        A neighbour's winner may stand in for a size's own, since the proof times it there.
        """
        cells = sorted({Cell(point.shape, point.size_bytes) for point in found})
        won: dict[Cell, dict[Candidate, Speedup]] = {cell: {} for cell in cells}
        for point in sorted(found, key=lambda point: -found[point].ratio):
            if is_gain(found[point]):
                won[Cell(point.shape, point.size_bytes)][point.candidate] = found[point]
        is_quick_to_predict = self.problem.cells[0].shape.ranks <= _MOST_RANKS_FOR_STAND_INS
        for near, cell in (*pairwise(cells), *pairwise(cells[::-1])):
            for winner, other in product([*won[cell].items()][:1], won[near]):
                # Between algorithms, the model is trusted for one step only.
                is_close = near.point(other) in found or other.algorithm == winner[0].algorithm
                if is_close and cell.point(other) not in found and is_quick_to_predict:
                    won[cell] |= self._standing_in(other, cell, winner)
        chosen = _chosen(won, WORTH_THE_SELECTOR)
        if any(map(is_selectors, chosen.values())):  # its further rules are the quickest to prove
            chosen = _chosen(won, 1 / WORTH_THE_SELECTOR)
        losses = {point: speedup for point, speedup in found.items() if not is_gain(speedup)}
        return losses | {cell.point(choice): won[cell][choice] for cell, choice in chosen.items()}

    def _standing_in(
        self, other: Candidate, cell: Cell, winner: tuple[Candidate, Speedup]
    ) -> dict[Candidate, Speedup]:
        """Give it the winner's gain, less what the model puts it behind, unless that is much."""
        theirs, own = (self.carrier.asked_promise(cell, each) for each in (winner[0], other))
        share = min(own, theirs) / theirs / _NEIGHBOURS_LOSS if theirs else 0.0
        speedup = Speedup(*(share * each for each in astuple(winner[1])))
        return {other: speedup} if share * _WORTH_A_RULE**2 > 1 and is_gain(speedup) else {}

    def _gaps(self, plan: Plan, found: Mapping[Point, Speedup]) -> Iterator[tuple[Point, Speedup]]:
        """Give a size that there was no time for the winner next to it that the model prefers."""
        raced = {Cell(point.shape, point.size_bytes) for point in found}
        cells = self.problem.cells
        for below, above in pairwise(cell for cell in cells if cell in raced):
            ends = [plan.choice(self.name, c.shape, c.size_bytes)[1] for c in (below, above)]
            gap = cells[cells.index(below) + 1 : cells.index(above)]
            for cell in () if any(each.is_default for each in ends) else gap:
                promises = {each: self.carrier.asked_promise(cell, each) for each in ends}
                if promises[best := max(promises, key=promises.__getitem__)] > 1:
                    yield cell.point(best), Speedup(LEAST_GAIN, LEAST_GAIN, LEAST_GAIN)

    def pin_gains(self, plan: Plan, found: Mapping[Point, Speedup]) -> bool:
        """Tell whether its pin is nowhere behind the default, and beats the plan overall."""
        assert self.bundle
        if any(point not in found or is_slower(found[point]) for point in self.bundle.points):
            return False

        def gain(choices: Mapping[Cell, Candidate]) -> float:
            speedups = (found.get(cell.point(choice)) for cell, choice in choices.items())
            ratios = (speedup.ratio if speedup else 1.0 for speedup in speedups)
            return geometric_mean(ratios, map(self.problem.weigh, choices))

        ruled = {c: plan.choice(self.name, c.shape, c.size_bytes)[1] for c in self.bundle.choices}
        return gain(self.bundle.choices) >= max(LEAST_GAIN, _PROMISING * gain(ruled))


def _chosen(won: Mapping[Cell, Mapping[Candidate, Speedup]], price: float) -> dict[Cell, Candidate]:
    """Return the steadiest winners, where the selector's must be `price` times as fast."""
    gains = {
        cell: {c: speedup.ratio / price ** is_selectors(c) for c, speedup in won[cell].items()}
        for cell in won
    }
    return steadiest(gains, _WORTH_A_RULE)


def _coarse(cells: Sequence[Cell]) -> list[Cell]:
    """Return every other size. The smallest ones are alike, so one stands for more."""
    return sorted({*cells[:1], *cells[:1:-2], *cells[-1:]})
