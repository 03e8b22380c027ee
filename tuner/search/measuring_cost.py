"""A linear model of the seconds that measuring takes, fitted to the batches so far."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from tuner.search.kernels import Floats

_GUESS_WEIGHT = 0.02


@dataclass(frozen=True)
class TimedBatch:
    """What one call to the evaluator did, and how long it took."""

    launches: int
    samples: int
    sampled_s: float  # the sum of the samples' own times
    first_sampled_s: float  # the part of it in points timed for the first time, which warm up
    elapsed_s: float


class MeasuringCost:
    def __init__(self) -> None:
        self._batches: list[TimedBatch] = []
        self.launch_s = 0.0
        self._per_sample_s = 0.0
        self._slowdown = 1.0  # far above 1 on an emulated network
        self._warm_up = 0.0

    def sample_s(self, time_us: Floats, first: Floats) -> Floats:
        """The seconds for one sample. `first` is 1 for a point never timed, and otherwise 0."""
        return self._per_sample_s + time_us * 1e-6 * (self._slowdown + self._warm_up * first)

    def update(self, batch: TimedBatch) -> None:
        if batch.elapsed_s <= 0:
            return
        self._batches.append(batch)
        # The first call may have found its launch running, so a later launch replaces it.
        batches = self._batches[any(b.launches for b in self._batches[1:]) :]
        # Relative errors, so that the short calls, which show the overheads, count too.
        rows = np.array(
            [
                np.array([b.launches, b.samples, b.sampled_s, b.first_sampled_s]) / b.elapsed_s
                for b in batches
            ]
        )
        # Until the calls tell them apart, a sample takes its own time.
        guess = [0, 0, _GUESS_WEIGHT * min(1.0, rows[:, 2].max()), 0]
        fit, _ = nnls(np.vstack([rows, guess]), np.append(np.ones(len(rows)), guess[2]))
        self.launch_s, self._per_sample_s, slowdown, self._warm_up = map(float, fit)
        self._slowdown = max(1.0, slowdown)
