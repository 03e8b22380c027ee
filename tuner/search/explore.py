"""Spending a budget on the measurements most likely to change a choice."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from algorithms.candidate import Candidate
from tuner.search.batches import Launch, Offer, best_batch
from tuner.search.belief import Belief, Posterior
from tuner.search.bench import Bench
from tuner.search.crossovers import midpoints
from tuner.search.predicted import rank_predictions
from tuner.search.prices import Prices, Receipt
from tuner.search.priors import Priors, ends_first
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.proposals import Proposer
from tuner.search.similarity import Floats
from tuner.search.worth import expected_gains

# Measuring stops when, at the rate on offer, timing everything once more would gain less than this.
_WORTH_OF_A_PASS = 0.001
_NEGLIGIBLE_GAIN = 2e-5
_PREDICTING_SHARE, _PREDICTING_AT_LEAST_S = 0.15, 1.0
_ROUNDS = 40  # into which the budget is cut, where thinking is free
_MEASURING_PER_THINKING = 15
_BISECT_AFTER_SHARE = 0.5
_MIDPOINT_WEIGHT = 0.3
_BASELINE_SHARE = 0.02  # of the time left, for which the baseline is timed whatever its chances
_PROPOSAL_SHARE = 0.25  # of a batch
_TRIALS = 24  # the best and the worst that TPE is shown


def explore(problem: Problem, bench: Bench, until_s: float, seed: int = 0) -> Ranking:
    """Measure until more is not worth its cost, or until `bench.spent_s` reaches `until_s`."""
    if bench.evaluator.source == "predicted":
        return rank_predictions(problem, bench)
    # Idle threads of the matrix library spin, and would disturb ranks on this machine.
    with threadpool_limits(1):
        return _Exploration(problem, bench, until_s, seed).run()


class _Exploration:
    def __init__(self, problem: Problem, bench: Bench, until_s: float, seed: int) -> None:
        self._problem, self._bench, self._until_s, self._seed = problem, bench, until_s, seed
        self._start_s = bench.spent_s
        predicting_s = max(_PREDICTING_AT_LEAST_S, _PREDICTING_SHARE * self._left_s)
        self._priors = Priors(
            problem.predict_us, lambda: bench.spent_s < self._start_s + predicting_s
        )
        self._belief = Belief(bench)
        self._prices = Prices()
        self._weights: dict[Cell, float] = {}
        self._keys: dict[Cell, list[Hashable]] = {}
        self._proposers: dict[Cell, Proposer] = {}
        self._running: Launch | None = None
        self._launch_names: set[str] = set()
        self._launches_last = True  # until one is seen to end with its call
        self._rounds = 0
        self._add(sorted({*problem.cells, *self._earlier_midpoints()}))

    @property
    def _left_s(self) -> float:
        return self._until_s - self._bench.spent_s

    def run(self) -> Ranking:
        while self._left_s > 0:
            thinking_from_s = self._bench.spent_s
            posteriors = self._belief.posteriors()
            batch = self._plan(posteriors, thinking_from_s)
            elapsed_s = self._bench.spent_s - self._start_s
            if batch and not self._measure(*batch, posteriors):
                break
            late = elapsed_s > _BISECT_AFTER_SHARE * (self._until_s - self._start_s)
            if not ((late or not batch) and self._bisect(posteriors)) and not batch:
                break
        return self._ranking(self._belief.posteriors())

    def _ranking(self, posteriors: Mapping[Cell, Posterior]) -> Ranking:
        return {
            cell: posterior.ranking()
            for cell, posterior in sorted(posteriors.items())
            if cell in self._problem.cells or posterior.evidence.counts.any()
        }

    def _earlier_midpoints(self) -> set[Cell]:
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
            self._belief.add(cell, rivals, self._priors.times_us(cell, rivals))
            self._keys[cell] = [self._bench.evaluator.launch_key(cell.point(c)) for c in rivals]
            if cell in problem.cells:
                self._weights[cell] = problem.weights.get(cell, 1.0)
            else:
                around = [problem.weights.get(c, 1.0) for c in self._neighbours(cell)]
                self._weights[cell] = _MIDPOINT_WEIGHT * sum(around) / len(around)

    def _bisect(self, posteriors: Mapping[Cell, Posterior]) -> bool:
        """Add the most telling cell between two others, up to as many as were asked for."""
        if not self._problem.bisect or len(posteriors) >= 2 * len(self._problem.cells):
            return False
        cells = [cell for cell in midpoints(self._ranking(posteriors)) if cell not in posteriors]
        if cells:
            self._add(cells[:1])
        return bool(cells)

    def _plan(
        self, posteriors: Mapping[Cell, Posterior], thinking_from_s: float
    ) -> tuple[Launch, list[Offer]] | None:
        costs_s = {cell: self._costs_s(posterior) for cell, posterior in posteriors.items()}
        launches = {(cell.shape, key) for cell, keys in self._keys.items() for key in keys}
        pass_s = sum(c.sum() for c in costs_s.values()) + len(launches) * self._prices.launch_s
        price = _WORTH_OF_A_PASS * sum(self._weights.values()) / pass_s
        offers = [
            offer
            for cell in posteriors
            for offer in self._offers(cell, posteriors, costs_s[cell], price)
        ]
        # Rounds double in length at first, while little is known, least of all the prices.
        elapsed_s = self._bench.spent_s - self._start_s
        length_s = max(
            min(elapsed_s, min(pass_s, self._until_s - self._start_s) / _ROUNDS),
            _MEASURING_PER_THINKING * (self._bench.spent_s - thinking_from_s),
        )
        batch = best_batch(offers, self._running, self._prices.launch_s, length_s, self._left_s)
        if batch is None:
            return None
        launch, chosen = batch
        chosen = chosen[: 4**self._rounds]
        self._rounds += 1
        cell = chosen[0].cell
        return launch, chosen + self._proposal(launch, chosen, posteriors[cell], costs_s[cell])

    def _costs_s(self, posterior: Posterior) -> Floats:
        untimed = np.where(posterior.evidence.counts == 0, 1.0, 0.0)
        return self._prices.sample_s(np.exp(posterior.mean + posterior.gap_variance / 2), untimed)

    def _offers(
        self, cell: Cell, posteriors: Mapping[Cell, Posterior], costs_s: Floats, price: float
    ) -> list[Offer]:
        posterior = posteriors[cell]
        gains, repeats = expected_gains(cell, posteriors)
        cheap_baseline = costs_s[0] < _BASELINE_SHARE * self._left_s
        untimed = gains[0] and not posterior.evidence.counts[0]
        if posterior.candidates[0] == self._problem.baseline and untimed and cheap_baseline:
            gains[0] = max(gains.max(), 2 * price * costs_s[0])
        weighted = gains * self._weights[cell]
        worthwhile = (gains > _NEGLIGIBLE_GAIN) & (weighted > price * costs_s)
        return [
            Offer(cell, i, self._keys[cell][i], n, weighted[i] * n, costs_s[i] * n)
            for i, n in zip(
                np.flatnonzero(worthwhile).tolist(), repeats[worthwhile].tolist(), strict=True
            )
        ]

    def _proposal(
        self, launch: Launch, batch: Sequence[Offer], posterior: Posterior, costs_s: Floats
    ) -> list[Offer]:
        """TPE's pick in the batch's first cell: a second opinion, with other blind spots."""
        cell, counts = batch[0].cell, posterior.evidence.counts
        batch_s = sum(offer.cost_s for offer in batch)
        room_s = min(_PROPOSAL_SHARE * batch_s, self._left_s - batch_s)
        taken = {offer.index for offer in batch if offer.cell == cell}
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
        self, launch: Launch, batch: Sequence[Offer], posteriors: Mapping[Cell, Posterior]
    ) -> bool:
        """Whether anything came of it."""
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
        if not failed:  # a hang's timeout is no price
            self._launches_last &= not (started and launch == self._running)
            receipt = Receipt(
                launches=len(started),
                samples=sum(map(len, counted.values())),
                sampled_s=sum(sampled_s.values()),
                first_sampled_s=sum(s for point, s in sampled_s.items() if not had[point]),
                elapsed_s=bench.spent_s - from_s,
            )
            self._prices.learn(receipt)
        self._running = launch if self._launches_last and not failed else None
        self._belief.absorb({offer.cell for offer in batch})
        return failed or bool(counted)
