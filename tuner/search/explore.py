"""Spending a budget on the measurements most likely to change a choice."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from algorithms.candidate import Candidate
from tuner.search.acquisition import expected_gains
from tuner.search.batches import JobKey, Request, best_batch
from tuner.search.bench import Bench
from tuner.search.crossovers import midpoints
from tuner.search.kernels import Floats
from tuner.search.measuring_cost import MeasuringCost
from tuner.search.predicted import rank_predictions
from tuner.search.priors import Priors, ends_first
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.surrogate import Posterior, Surrogate
from tuner.search.tpe import Proposer

# Measuring stops when, at the best rate, timing everything once more would gain less than this.
_MIN_GAIN_PER_PASS = 0.001
_NEGLIGIBLE_GAIN = 2e-5
_PREDICTING_SHARE, _PREDICTING_AT_LEAST_S = 0.15, 1.0
_ROUNDS = 40  # into which the budget is cut, where planning is free
_MEASURING_PER_PLANNING = 15
_BISECT_AFTER_SHARE = 0.5
_MIDPOINT_WEIGHT = 0.3
_BASELINE_SHARE = 0.02  # of the time left, for which the baseline is timed whatever its chances
_PROPOSAL_SHARE = 0.25  # of a batch
_TRIALS = 24  # the best and the worst that TPE is shown


def explore(problem: Problem, bench: Bench, until_s: float, seed: int = 0) -> Ranking:
    """Measure until more is not worth its cost, or until `bench.spent_s` reaches `until_s`."""
    if not bench.evaluator.source.has_noise:
        return rank_predictions(problem, bench)
    # Idle threads of the matrix library spin, and would disturb ranks on this machine.
    with threadpool_limits(1):
        return _Exploration(problem, bench, until_s, seed).run()


def rank(problem: Problem, bench: Bench) -> Ranking:
    """Rank the candidates by the samples that the bench has, without timing any more."""
    return explore(problem, bench, until_s=0)


class _Exploration:
    """Bayesian optimisation in rounds: fit the surrogate, choose a batch, measure it."""

    def __init__(self, problem: Problem, bench: Bench, until_s: float, seed: int) -> None:
        self._problem, self._bench, self._until_s, self._seed = problem, bench, until_s, seed
        self._start_s = bench.spent_s
        predicting_s = max(_PREDICTING_AT_LEAST_S, _PREDICTING_SHARE * self._left_s)
        self._priors = Priors(
            problem.predict_us, lambda: bench.spent_s < self._start_s + predicting_s
        )
        self._surrogate = Surrogate(bench)
        self._cost = MeasuringCost()
        self._weights: dict[Cell, float] = {}
        self._keys: dict[Cell, list[Hashable]] = {}
        self._proposers: dict[Cell, Proposer] = {}
        self._running: JobKey | None = None
        self._launch_names: set[str] = set()
        self._launches_persist = True  # until one is seen to end with its call
        self._rounds = 0
        self._add(sorted({*problem.cells, *self._earlier_midpoints()}))

    @property
    def _left_s(self) -> float:
        return self._until_s - self._bench.spent_s

    def run(self) -> Ranking:
        while self._left_s > 0:
            planning_from_s = self._bench.spent_s
            posteriors = self._surrogate.posteriors()
            batch = self._plan(posteriors, planning_from_s)
            elapsed_s = self._bench.spent_s - self._start_s
            if batch and not self._measure(*batch, posteriors):
                break
            late = elapsed_s > _BISECT_AFTER_SHARE * (self._until_s - self._start_s)
            if not ((late or not batch) and self._bisect(posteriors)) and not batch:
                break
        return self._ranking(self._surrogate.posteriors())

    def _ranking(self, posteriors: Mapping[Cell, Posterior]) -> Ranking:
        return {
            cell: posterior.ranking()
            for cell, posterior in sorted(posteriors.items())
            if cell in self._problem.cells or posterior.observed.counts.any()
        }

    def _earlier_midpoints(self) -> set[Cell]:
        """The cells that bisection added in an earlier search on this bench."""
        problem = self._problem
        timed = {
            Cell(point.shape, point.size_bytes)
            for point in self._bench.samples()
            if problem.bisect and point.candidate.collective == problem.baseline.collective
        }
        return {cell for cell in timed if len(self._neighbours(cell)) == 2}

    def _neighbours(self, cell: Cell) -> list[Cell]:
        """The problem's cells just below and just above this one."""
        row = sorted(c for c in self._problem.cells if c.shape == cell.shape)
        return [c for c in row if c < cell][-1:] + [c for c in row if c > cell][:1]

    def _add(self, cells: Sequence[Cell]) -> None:
        problem = self._problem
        candidates = {
            cell: sorted(problem.candidates(cell), key=lambda c: c != problem.baseline)
            for cell in cells
        }
        for cell in ends_first(cells):
            self._priors.predict(cell, candidates[cell])
        for cell, rivals in candidates.items():
            self._surrogate.add(cell, rivals, self._priors.times_us(cell, rivals))
            self._keys[cell] = [self._bench.evaluator.launch_key(cell.point(c)) for c in rivals]
            if cell in problem.cells:
                self._weights[cell] = problem.weights.get(cell, 1.0)
            else:
                around = [problem.weights.get(c, 1.0) for c in self._neighbours(cell)]
                self._weights[cell] = _MIDPOINT_WEIGHT * sum(around) / len(around)

    def _bisect(self, posteriors: Mapping[Cell, Posterior]) -> bool:
        """Add a cell at the likeliest crossover, until the number of cells has doubled."""
        if not self._problem.bisect or len(posteriors) >= 2 * len(self._problem.cells):
            return False
        cells = [cell for cell in midpoints(self._ranking(posteriors)) if cell not in posteriors]
        if cells:
            self._add(cells[:1])
        return bool(cells)

    def _plan(
        self, posteriors: Mapping[Cell, Posterior], planning_from_s: float
    ) -> tuple[JobKey, list[Request]] | None:
        costs_s = {cell: self._costs_s(posterior) for cell, posterior in posteriors.items()}
        launches = {(cell.shape, key) for cell, keys in self._keys.items() for key in keys}
        pass_s = sum(c.sum() for c in costs_s.values()) + len(launches) * self._cost.launch_s
        min_rate = _MIN_GAIN_PER_PASS * sum(self._weights.values()) / pass_s
        requests = [
            request
            for cell in posteriors
            for request in self._requests(cell, posteriors, costs_s[cell], min_rate)
        ]
        # Rounds double in length at first, while little is known, least of all the costs.
        elapsed_s = self._bench.spent_s - self._start_s
        length_s = max(
            min(elapsed_s, min(pass_s, self._until_s - self._start_s) / _ROUNDS),
            _MEASURING_PER_PLANNING * (self._bench.spent_s - planning_from_s),
        )
        batch = best_batch(requests, self._running, self._cost.launch_s, length_s, self._left_s)
        if batch is None:
            return None
        launch, chosen = batch
        chosen = chosen[: 4**self._rounds]
        self._rounds += 1
        cell = chosen[0].cell
        return launch, chosen + self._proposal(launch, chosen, posteriors[cell], costs_s[cell])

    def _costs_s(self, posterior: Posterior) -> Floats:
        untimed = np.where(posterior.observed.counts == 0, 1.0, 0.0)
        return self._cost.sample_s(np.exp(posterior.mean + posterior.gap_variance / 2), untimed)

    def _requests(
        self, cell: Cell, posteriors: Mapping[Cell, Posterior], costs_s: Floats, min_rate: float
    ) -> list[Request]:
        """The cell's measurements that promise more than `min_rate` of gain per second."""
        posterior = posteriors[cell]
        gains, repeats = expected_gains(cell, posteriors)
        cheap_baseline = costs_s[0] < _BASELINE_SHARE * self._left_s
        untimed = gains[0] and not posterior.observed.counts[0]
        if posterior.candidates[0] == self._problem.baseline and untimed and cheap_baseline:
            gains[0] = max(gains.max(), 2 * min_rate * costs_s[0])
        weighted = gains * self._weights[cell]
        worthwhile = (gains > _NEGLIGIBLE_GAIN) & (weighted > min_rate * costs_s)
        return [
            Request(cell, i, self._keys[cell][i], n, weighted[i] * n, costs_s[i] * n)
            for i, n in zip(
                np.flatnonzero(worthwhile).tolist(), repeats[worthwhile].tolist(), strict=True
            )
        ]

    def _proposal(
        self, launch: JobKey, batch: Sequence[Request], posterior: Posterior, costs_s: Floats
    ) -> list[Request]:
        """TPE's pick in the batch's first cell: a second opinion, with other blind spots."""
        cell, counts = batch[0].cell, posterior.observed.counts
        batch_s = sum(request.cost_s for request in batch)
        room_s = min(_PROPOSAL_SHARE * batch_s, self._left_s - batch_s)
        taken = {request.index for request in batch if request.cell == cell}
        untimed: dict[Candidate, int] = {
            posterior.candidates[i]: i
            for i in posterior.alive.tolist()
            if not counts[i]
            and i not in taken
            and costs_s[i] <= room_s
            and self._keys[cell][i] in (None, launch[1])
        }
        if not untimed:
            return []
        # The corrected model's ranking stands in for the trials that have not been run.
        order = posterior.alive.tolist()
        shown = order[: _TRIALS // 3] + order[:: max(1, len(order) // _TRIALS)]
        times = {posterior.candidates[i]: float(posterior.mean[i]) for i in shown}
        if cell not in self._proposers:
            self._proposers[cell] = Proposer(posterior.candidates, self._seed)
        index = untimed[self._proposers[cell].propose(times, list(untimed))]
        return [replace(batch[0], index=index, samples=1)]

    def _measure(
        self, launch: JobKey, batch: Sequence[Request], posteriors: Mapping[Cell, Posterior]
    ) -> bool:
        """Run a batch and update both models. False if it gave no sample and no failure."""
        bench = self._bench
        asked = {o.cell.point(posteriors[o.cell].candidates[o.index]): o.samples for o in batch}
        had = {point: len(bench.samples().get(point, ())) for point in asked}
        failures, from_s = len(bench.failures), bench.spent_s
        bench.measure({p: had[p] + n for p, n in asked.items()}, until_s=self._until_s)
        new = {point: bench.samples().get(point, [])[had[point] :] for point in asked}
        counted = {point: samples[: asked[point]] for point, samples in new.items() if samples}
        sampled_s = {p: sum(s.time_us for s in samples) * 1e-6 for p, samples in counted.items()}
        failed = len(bench.failures) > failures
        started = {s.launch for samples in new.values() for s in samples} - self._launch_names
        self._launch_names |= started
        if not failed:  # a hang's timeout is no cost of measuring
            self._launches_persist &= not (started and launch == self._running)
            self._cost.update(
                launches=len(started),
                samples=sum(map(len, counted.values())),
                sampled_s=sum(sampled_s.values()),
                first_s=sum(s for point, s in sampled_s.items() if not had[point]),
                elapsed_s=bench.spent_s - from_s,
            )
        self._running = launch if self._launches_persist and not failed else None
        self._surrogate.update({request.cell for request in batch})
        return failed or bool(counted)
