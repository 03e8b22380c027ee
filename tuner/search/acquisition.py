"""The acquisition function: how much faster another sample should make a cell's choice."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from algorithms.candidate import Delivery
from tuner.search.gaussian_process import Floats, Indices
from tuner.search.problem import Cell
from tuner.search.surrogate import Observations, Posterior

MAX_SAMPLES = 40
_REPEATS = (1, 3, 9)
# Timings and models have heavier tails than a Gaussian: now and then an error is this much wider.
_WIDE_CHANCE, _WIDE = 0.1, 2.5
# Whatever the posterior says, a point never timed may be a surprise, and a few samples outliers.
_SURPRISE, _OUTLIER_GAIN = 2e-4, 3e-3
_OUTLIER_REACH = 0.3
_OVERTAKING_GAIN = 0.02
_HOPELESS_BEHIND = math.log(2)
_FALLBACK_WEIGHT = 0.5  # of a gain among what files can choose, where something else leads
_LINE_ERROR = 0.1  # how far times stray from a straight line in size


def expected_gains(cell: Cell, posteriors: Mapping[Cell, Posterior]) -> tuple[Floats, Indices]:
    """Return each candidate's gain in log time per sample, and the samples needed to get it.

    The best that a file can choose counts too, since a pin or the selector may not be there.
    """
    posterior = posteriors[cell]
    gains, repeats = _gains(cell, posteriors)
    in_files = [i for i in posterior.alive if posterior.deliveries[i] is Delivery.FILE]
    if not in_files or in_files[0] == posterior.alive[0]:
        return gains, repeats
    among_files = replace(posterior, alive=np.array(in_files))
    file_gains, file_repeats = _gains(cell, {**posteriors, cell: among_files})
    file_gains *= _FALLBACK_WEIGHT
    return np.maximum(gains, file_gains), np.where(file_gains > gains, file_repeats, repeats)


def _gains(cell: Cell, posteriors: Mapping[Cell, Posterior]) -> tuple[Floats, Indices]:
    posterior = posteriors[cell]
    counts, noise = posterior.observed.counts, posterior.observed.noise
    gains, repeats = np.zeros(len(counts)), np.ones(len(counts), np.intp)
    if len(posterior.alive) == 0:
        return gains, repeats
    leader, rivals = posterior.alive[0], posterior.alive[1:]
    behind = posterior.mean - posterior.mean[leader]
    variance = np.where(counts == 0, posterior.gap_variance, posterior.variance)
    margin = behind.clip(0)
    margin[leader] = behind[rivals].min(initial=math.inf).clip(max=10)
    options = np.array(
        [
            _expected_improvement(margin, variance / np.sqrt(variance + noise / n)) / n
            for n in _REPEATS
        ]
    )
    options[0] += _outlier_gains(margin, posterior.observed)
    gain = options.max(axis=0)
    gain += _SURPRISE * np.where(counts == 0, 1 / (1 + behind), 0)
    gain += _OVERTAKING_GAIN * posterior.novelty * _overtaking_chances(cell, posteriors)
    gain[posterior.floor > posterior.mean[leader] + _HOPELESS_BEHIND] = 0
    if counts[leader] == 0:
        gain[leader] = 2 * gain[posterior.alive].max()  # every rival is judged against it
    gains[posterior.alive] = np.where(counts < MAX_SAMPLES, gain, 0)[posterior.alive]
    return gains, np.where(counts == 0, repeats, np.take(_REPEATS, options.argmax(axis=0)))


def _outlier_gains(margin: Floats, observed: Observations) -> Floats:
    """Return what a further sample may gain because the few so far were untypical."""
    taken = observed.counts.clip(1)
    reach = _OUTLIER_REACH / taken + 2 * np.sqrt(observed.noise)
    closeness = 1 / (1 + (margin / reach) ** 2) ** 2
    return np.where(observed.counts > 0, _OUTLIER_GAIN * closeness / taken, 0)


def _overtaking_chances(cell: Cell, posteriors: Mapping[Cell, Posterior]) -> Floats:
    """Return each untimed candidate's chance that the trend of two smaller sizes beats the leader.

    An algorithm built for bandwidth is far behind at every size until, all at once, it wins.
    """
    here = posteriors[cell]
    chances = np.zeros(len(here.mean))
    smaller = sorted(c for c in posteriors if c.shape == cell.shape and c < cell)[-2:]
    if len(smaller) < 2 or not here.timed:
        return chances
    low, high = (posteriors[c] for c in smaller)
    rows = [
        (index, low.timed[candidate], high.timed[candidate])
        for index, candidate in enumerate(here.candidates)
        if not here.observed.counts[index] and candidate in low.timed and candidate in high.timed
    ]
    untimed, at_low, at_high = np.array(rows, np.intp).reshape(-1, 3).T
    low_us, high_us = np.exp(low.mean[at_low]), np.exp(high.mean[at_high])
    low_bytes, high_bytes = (c.size_bytes for c in smaller)
    steps = (cell.size_bytes - high_bytes) / (high_bytes - low_bytes)
    line_us = high_us + steps * (high_us - low_us).clip(0)
    rise_variance = low_us**2 * low.variance[at_low] + high_us**2 * high.variance[at_high]
    error_us = np.sqrt(steps**2 * rise_variance + (_LINE_ERROR * line_us) ** 2)
    leader_us = math.exp(here.mean[here.alive[0]])
    chances[untimed] = ndtr((leader_us - line_us) / error_us) * (high_us < leader_us)
    return chances


def _expected_improvement(margin: Floats, shift: Floats) -> Floats:
    """Return the expected gain if an estimate `margin` behind moves with a deviation of `shift`."""

    def gaussian(deviation: Floats) -> Floats:
        z = margin / deviation
        return np.asarray(deviation * (np.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * ndtr(-z)))

    return (1 - _WIDE_CHANCE) * gaussian(shift) + _WIDE_CHANCE * gaussian(_WIDE * shift)
