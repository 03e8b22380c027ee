"""A linear model of the seconds that measuring takes, fitted to the batches so far."""

import numpy as np
from scipy.optimize import nnls

from tuner.search.kernels import Floats

_GUESS_WEIGHT = 0.02


class MeasuringCost:
    def __init__(self, launch_s: float = 0.0) -> None:
        """`launch_s` stands until a batch has made a launch."""
        self._batches: list[Floats] = []  # each one's amounts per second
        self.launch_s = launch_s
        self._per_sample_s = 0.0
        self._slowdown = 1.0  # far above 1 on an emulated network
        self._warm_up = 0.0

    def sample_s(self, time_us: Floats, first: Floats) -> Floats:
        """The seconds for one sample. `first` is 1 for a point never timed, and otherwise 0."""
        return self._per_sample_s + time_us * 1e-6 * (self._slowdown + self._warm_up * first)

    def update(
        self, launches: int, samples: int, sampled_s: float, first_s: float, elapsed_s: float
    ) -> None:
        """Refit after a batch. Its samples add up to `sampled_s`, `first_s` of it in new points."""
        if elapsed_s <= 0:
            return
        # Relative errors, so that the short calls, which show the overheads, count too.
        self._batches.append(np.array([launches, samples, sampled_s, first_s]) / elapsed_s)
        # The first call may have found its launch running, so a later launch replaces it.
        rows = np.array(self._batches[any(batch[0] for batch in self._batches[1:]) :])
        # Until the calls tell them apart, a sample takes its own time.
        guess = [0, 0, _GUESS_WEIGHT * min(1.0, rows[:, 2].max()), 0]
        fit, _ = nnls(np.vstack([rows, guess]), np.append(np.ones(len(rows)), guess[2]))
        launch_s, self._per_sample_s, slowdown, self._warm_up = map(float, fit)
        self.launch_s = launch_s if rows[:, 0].any() else self.launch_s
        self._slowdown = max(1.0, slowdown)
