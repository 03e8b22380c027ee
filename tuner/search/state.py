"""What a search knows between two rounds: its cells, the surrogate and the cost of measuring."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np
from scipy.optimize import nnls

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from tuner.clock import predicting_s
from tuner.search.batches import JobKey
from tuner.search.bench import Bench
from tuner.search.gaussian_process import Floats
from tuner.search.predicted import Priors
from tuner.search.problem import Cell, Problem, Ranking, midpoints
from tuner.search.surrogate import Posterior, Surrogate

_MIDPOINT_WEIGHT = 0.3
_GUESS_WEIGHT = 0.02


class MeasuringCost:
    """A linear model of the seconds that measuring takes, fitted to the rounds so far."""

    def __init__(self, launch_s: float = 0.0) -> None:
        self._rounds: list[Floats] = []  # each one's amounts per second
        self.launch_s = launch_s  # stands until a round has made a launch
        self._per_sample_s = 0.0
        self._slowdown = 1.0  # far above 1 on an emulated network
        self._warm_up = 0.0

    def sample_s(self, time_us: Floats, first: Floats) -> Floats:
        """Return the seconds for one sample. `first` is 1 for a point never timed, or else 0."""
        return self._per_sample_s + time_us * 1e-6 * (self._slowdown + self._warm_up * first)

    def update(
        self, launches: int, samples: int, sampled_s: float, first_s: float, elapsed_s: float
    ) -> None:
        """Refit after a round. Its samples add up to `sampled_s`, `first_s` of it in new points."""
        if elapsed_s <= 0:
            return
        # Relative errors, so that the short calls, which show the overheads, count too.
        self._rounds.append(np.array([launches, samples, sampled_s, first_s]) / elapsed_s)
        # The first call may have found its launch running, so a later launch replaces it.
        rows = np.array(self._rounds[any(each[0] for each in self._rounds[1:]) :])
        # Until the calls tell them apart, a sample takes its own time.
        guess = [0, 0, _GUESS_WEIGHT * min(1.0, rows[:, 2].max()), 0]
        fit, _ = nnls(np.vstack([rows, guess]), np.append(np.ones(len(rows)), guess[2]))
        launch_s, self._per_sample_s, slowdown, self._warm_up = map(float, fit)
        self.launch_s = launch_s if rows[:, 0].any() else self.launch_s
        self._slowdown = max(1.0, slowdown)


class SearchState:
    def __init__(self, problem: Problem, bench: Bench, until_s: float) -> None:
        self.problem, self.bench, self._until_s = problem, bench, until_s
        self.has_noise = bench.evaluator.source.has_noise
        self._start_s = bench.clock.spent_s
        self.budget_s = until_s - self._start_s
        self._priors = Priors(
            problem.predict_us, lambda: self.elapsed_s < predicting_s(self.budget_s)
        )
        self.surrogate = Surrogate(bench)
        self.cost = MeasuringCost(bench.clock.start_s)
        self.candidates: dict[Cell, list[Candidate]] = {}  # the baseline first
        self.weights: dict[Cell, float] = {}
        self.launch_keys: dict[Cell, list[Hashable]] = {}
        self.running: JobKey | None = None
        self._launch_names: set[str] = set()
        if latest := bench.latest:
            self._launch_names.add(launch := bench.samples()[latest][-1].launch)
            timed = (point for point, own in bench.samples().items() if own[-1].launch == launch)
            keys = filter(None, map(bench.evaluator.launch_key, chain([latest], timed)))
            self.running = (latest.shape, next(keys, None))
        self.launches_persist = True  # until one is seen to end with its call
        self._add(sorted({*problem.cells, *self._earlier_midpoints()}))

    @property
    def elapsed_s(self) -> float:
        return self.bench.clock.spent_s - self._start_s

    @property
    def left_s(self) -> float:
        return self._until_s - self.bench.clock.spent_s

    @property
    def running_key(self) -> Hashable:
        return self.running and self.running[1]

    @property
    def launches_s(self) -> float:
        """What starting each kind of launch once would take."""
        kinds = {(cell.shape, key) for cell, keys in self.launch_keys.items() for key in keys}
        return len(kinds) * self.cost.launch_s

    def costs_s(self, posterior: Posterior) -> Floats:
        """Return the seconds for each candidate's next sample."""
        untimed = np.where(posterior.observed.counts == 0, 1.0, 0.0)
        return self.cost.sample_s(np.exp(posterior.mean + posterior.gap_variance / 2), untimed)

    def ranking(self) -> Ranking:
        return {
            cell: posterior.ranking()
            for cell, posterior in sorted(self.surrogate.posteriors().items())
            if cell in self.problem.cells or posterior.observed.counts.any()
        }

    def bisect(self) -> bool:
        """Add a cell at the likeliest crossover, until the number of cells has doubled."""
        if not self.problem.bisect or len(self.candidates) >= 2 * len(self.problem.cells):
            return False
        cells = [cell for cell in midpoints(self.ranking()) if cell not in self.candidates]
        self._add(cells[:1])
        return bool(cells)

    def measure(self, points: Sequence[Point]) -> list[Point]:
        """Time each point once more while time lasts, and return those that got an outcome."""
        bench, samples = self.bench, self.bench.samples()
        had = {point: len(samples.get(point, ())) for point in points}
        bench.measure({point: had[point] + 1 for point in points}, until_s=self._until_s)
        return [p for p in points if len(samples.get(p, ())) > had[p] or bench.has_failed(p)]

    @contextmanager
    def learning(self) -> Iterator[Counter[Point]]:
        """Learn from a round, which counts in the yielded object how often it timed each point."""
        bench, requests = self.bench, Counter[Point]()
        had = {point: len(samples) for point, samples in bench.samples().items()}
        failures, from_s = len(bench.failures()), self.elapsed_s
        yield requests
        if not requests:
            return
        new = {point: bench.samples().get(point, [])[had.get(point, 0) :] for point in requests}
        sampled_s = {p: sum(s.time_us for s in new[p][: requests[p]]) * 1e-6 for p in requests}
        failed = len(bench.failures()) > failures
        started = {s.launch for samples in new.values() for s in samples} - self._launch_names
        self._launch_names |= started
        launches = self._launches_for(list(requests))
        if not failed:  # a hang's timeout is no cost of measuring
            self.launches_persist &= not (started and launches == [self.running])
            self.cost.update(
                launches=len(started),
                samples=requests.total(),
                sampled_s=sum(sampled_s.values()),
                first_s=sum(s for point, s in sampled_s.items() if point not in had),
                elapsed_s=self.elapsed_s - from_s,
            )
        self.running = launches[-1] if self.launches_persist and not failed else None
        self.surrogate.update({Cell(point.shape, point.size_bytes) for point in requests})

    def _launches_for(self, points: Sequence[Point]) -> list[JobKey]:
        """Return the launches that time these points, in order."""
        launches: list[JobKey] = []
        shape, key = self.running or (None, None)
        for point in points:
            needed = self.bench.evaluator.launch_key(point)
            if point.shape != shape or needed is not None:
                key = needed
            shape = point.shape
            launches.append((shape, key))
        return list(dict.fromkeys(launches))

    def _earlier_midpoints(self) -> set[Cell]:
        """Return the cells that bisection added in an earlier search on this bench."""
        problem = self.problem
        timed = {
            Cell(point.shape, point.size_bytes)
            for point in self.bench.samples()
            if problem.bisect and point.candidate.collective == problem.baseline.collective
        }
        return {cell for cell in timed if len(self._neighbours(cell)) == 2}

    def _neighbours(self, cell: Cell) -> list[Cell]:
        """Return the problem's cells just below and just above this one."""
        row = sorted(c for c in self.problem.cells if c.shape == cell.shape)
        return [c for c in row if c < cell][-1:] + [c for c in row if c > cell][:1]

    def _add(self, cells: Sequence[Cell]) -> None:
        problem, launch_key = self.problem, self.bench.evaluator.launch_key
        offered = {cell: problem.candidates(cell) for cell in cells}
        self._priors.predict(offered)
        for cell, deliveries in offered.items():
            self.candidates[cell] = rivals = sorted(deliveries, key=lambda c: c != problem.baseline)
            in_order = {candidate: deliveries[candidate] for candidate in rivals}
            self.surrogate.add(cell, in_order, self._priors.times_us(cell, rivals))
            self.launch_keys[cell] = [launch_key(cell.point(c)) for c in rivals]
            around = [cell] if cell in problem.cells else self._neighbours(cell)
            share = 1 if cell in problem.cells else _MIDPOINT_WEIGHT
            self.weights[cell] = share * sum(map(problem.weigh, around)) / len(around)
