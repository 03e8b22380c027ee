"""What measuring costs, learnt from the clock."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from tuner.search.similarity import Floats

_GUESS_WEIGHT = 0.02


@dataclass(frozen=True)
class Receipt:
    """One call to the evaluator."""

    launches: int
    samples: int
    sampled_s: float  # the sum of the samples' own times
    first_sampled_s: float  # the part of it in points timed for the first time, which warm up
    elapsed_s: float


class Prices:
    def __init__(self) -> None:
        self._receipts: list[Receipt] = []
        self.launch_s = 0.0
        self._per_sample_s = 0.0
        self._slowdown = 1.0  # far above 1 on an emulated network
        self._warm_up = 0.0

    def sample_s(self, time_us: Floats, first: Floats) -> Floats:
        """`first` is 1 for a point that has never been timed, and otherwise 0."""
        return self._per_sample_s + time_us * 1e-6 * (self._slowdown + self._warm_up * first)

    def learn(self, receipt: Receipt) -> None:
        if receipt.elapsed_s <= 0:
            return
        self._receipts.append(receipt)
        # The first call may have found its launch running, so a later launch replaces it.
        receipts = self._receipts[any(r.launches for r in self._receipts[1:]) :]
        # Relative errors, so that the short calls, which show the overheads, count too.
        rows = np.array(
            [
                np.array([r.launches, r.samples, r.sampled_s, r.first_sampled_s]) / r.elapsed_s
                for r in receipts
            ]
        )
        # Until the calls tell them apart, a sample takes its own time.
        guess = [0, 0, _GUESS_WEIGHT * min(1.0, rows[:, 2].max()), 0]
        fit, _ = nnls(np.vstack([rows, guess]), np.append(np.ones(len(rows)), guess[2]))
        self.launch_s, self._per_sample_s, slowdown, self._warm_up = map(float, fit)
        self._slowdown = max(1.0, slowdown)
