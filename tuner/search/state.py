"""What a search knows between two rounds: its cells, the surrogate and the cost of measuring."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point, Sample
from tuner.search.batches import JobKey
from tuner.search.bench import Bench
from tuner.search.crossovers import midpoints
from tuner.search.kernels import Floats
from tuner.search.measuring_cost import MeasuringCost
from tuner.search.priors import Priors
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.surrogate import Posterior, Surrogate

_PREDICTING_SHARE, _PREDICTING_AT_LEAST_S = 0.15, 1.0
_MIDPOINT_WEIGHT = 0.3


class SearchState:
    def __init__(self, problem: Problem, bench: Bench, until_s: float) -> None:
        self.problem, self.bench, self._until_s = problem, bench, until_s
        self._start_s = bench.spent_s
        self.budget_s = until_s - self._start_s
        predicting_s = max(_PREDICTING_AT_LEAST_S, _PREDICTING_SHARE * self.budget_s)
        self._priors = Priors(problem.predict_us, lambda: self.elapsed_s < predicting_s)
        self.surrogate = Surrogate(bench)
        self.cost = MeasuringCost(bench.launch_s)
        self.candidates: dict[Cell, list[Candidate]] = {}  # the baseline first
        self.weights: dict[Cell, float] = {}
        self.launch_keys: dict[Cell, list[Hashable]] = {}
        self.running: JobKey | None = None
        self._launch_names: set[str] = set()
        if latest := bench.latest:
            self.running = (latest.shape, bench.evaluator.launch_key(latest))
            self._launch_names.add(bench.samples()[latest][-1].launch)
        self._launches_persist = True  # until one is seen to end with its call
        self._add(sorted({*problem.cells, *self._earlier_midpoints()}))

    @property
    def elapsed_s(self) -> float:
        return self.bench.spent_s - self._start_s

    @property
    def left_s(self) -> float:
        return self._until_s - self.bench.spent_s

    @property
    def launches_s(self) -> float:
        """What starting each kind of launch once would take."""
        kinds = {(cell.shape, key) for cell, keys in self.launch_keys.items() for key in keys}
        return len(kinds) * self.cost.launch_s

    def costs_s(self, posterior: Posterior) -> Floats:
        """The seconds for each candidate's next sample."""
        untimed = np.where(posterior.observed.counts == 0, 1.0, 0.0)
        return self.cost.sample_s(np.exp(posterior.mean + posterior.gap_variance / 2), untimed)

    def ranking(self, posteriors: Mapping[Cell, Posterior]) -> Ranking:
        return {
            cell: posterior.ranking()
            for cell, posterior in sorted(posteriors.items())
            if cell in self.problem.cells or posterior.observed.counts.any()
        }

    def bisect(self, posteriors: Mapping[Cell, Posterior]) -> bool:
        """Add a cell at the likeliest crossover, until the number of cells has doubled."""
        if not self.problem.bisect or len(posteriors) >= 2 * len(self.problem.cells):
            return False
        cells = [cell for cell in midpoints(self.ranking(posteriors)) if cell not in posteriors]
        if cells:
            self._add(cells[:1])
        return bool(cells)

    def measure(self, asked: Mapping[Point, int]) -> dict[Point, list[Sample]]:
        """Take this many more samples of each point while time lasts, and learn what they cost."""
        bench = self.bench
        had = {point: len(bench.samples().get(point, ())) for point in asked}
        failures, from_s = len(bench.failures), bench.spent_s
        bench.measure({p: had[p] + n for p, n in asked.items()}, until_s=self._until_s)
        new = {point: bench.samples().get(point, [])[had[point] :] for point in asked}
        counted = {point: samples[: asked[point]] for point, samples in new.items() if samples}
        sampled_s = {p: sum(s.time_us for s in samples) * 1e-6 for p, samples in counted.items()}
        failed = len(bench.failures) > failures
        started = {s.launch for samples in new.values() for s in samples} - self._launch_names
        self._launch_names |= started
        launches = self._launches_for(list(asked))
        if not failed:  # a hang's timeout is no cost of measuring
            self._launches_persist &= not (started and launches == [self.running])
            self.cost.update(
                launches=len(started),
                samples=sum(map(len, counted.values())),
                sampled_s=sum(sampled_s.values()),
                first_s=sum(s for point, s in sampled_s.items() if not had[point]),
                elapsed_s=bench.spent_s - from_s,
            )
        self.running = launches[-1] if self._launches_persist and not failed else None
        return new

    def _launches_for(self, points: Sequence[Point]) -> list[JobKey]:
        """The launches that time these points, in order."""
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
        """The cells that bisection added in an earlier search on this bench."""
        problem = self.problem
        timed = {
            Cell(point.shape, point.size_bytes)
            for point in self.bench.samples()
            if problem.bisect and point.candidate.collective == problem.baseline.collective
        }
        return {cell for cell in timed if len(self._neighbours(cell)) == 2}

    def _neighbours(self, cell: Cell) -> list[Cell]:
        """The problem's cells just below and just above this one."""
        row = sorted(c for c in self.problem.cells if c.shape == cell.shape)
        return [c for c in row if c < cell][-1:] + [c for c in row if c > cell][:1]

    def _add(self, cells: Sequence[Cell]) -> None:
        problem, launch_key = self.problem, self.bench.evaluator.launch_key
        added = {
            cell: sorted(problem.candidates(cell), key=lambda c: c != problem.baseline)
            for cell in cells
        }
        self.candidates |= added
        self._priors.predict(added)
        for cell, rivals in added.items():
            self.surrogate.add(cell, rivals, self._priors.times_us(cell, rivals))
            self.launch_keys[cell] = [launch_key(cell.point(c)) for c in rivals]
            if cell in problem.cells:
                self.weights[cell] = problem.weights.get(cell, 1.0)
            else:
                around = [problem.weights.get(c, 1.0) for c in self._neighbours(cell)]
                self.weights[cell] = _MIDPOINT_WEIGHT * sum(around) / len(around)
