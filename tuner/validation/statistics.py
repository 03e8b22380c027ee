"""Speed-ups with intervals. Launches differ more than calls do, so a launch is one observation."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median, variance
from typing import TypeVar

from benchmarks.evaluators.interface import Point, Sample
from tuner.storage.records import Speedup

# Over the default. On the machines that PICO measured, winners that promised less lost in another
# allocation 22 times of 41.
LEAST_GAIN = 1.10
WORTH_A_CHANGE = 1.03  # of one gain over another
# A few launches say little about one size's noise, so each size borrows some degrees of freedom
# from the others (a moderated t statistic).
_BORROWED_DEGREES, _BORROWED_FROM_MANY = 4, 8
_SHARED_NOISE = 0.4  # the part of a size's variance that its neighbours in that launch have too
_MAX_LOG = 5.0
_STALL = 1.12
_UNSEEN_MARGIN = 0.3  # in log time, where nothing was timed twice

Key = TypeVar("Key", bound=Hashable)


def is_slower(speedup: Speedup) -> bool:
    """Tell whether it is slower beyond noise, or by so much that noise is no excuse."""
    return speedup.ratio < (0.99 if speedup.high < 1 else 0.95)


def median_us(samples: Iterable[Sample]) -> float:
    return median(sample.time_us for sample in samples)


def stalled(samples: Mapping[Point, Sequence[Sample]]) -> list[Point]:
    """Return the points of one launch that took clearly longer than a larger size did."""
    least_us: dict[Point, float] = {}
    found = []
    for point in sorted(samples, key=lambda point: -point.size_bytes):
        kind, time_us = replace(point, size_bytes=0), median_us(samples[point])
        least_us[kind] = min(time_us, least_us.get(kind, math.inf))
        found += [point] * (time_us > _STALL * least_us[kind])
    return found[::-1]


def geometric_mean(values: Iterable[float], weights: Iterable[float] | None = None) -> float:
    return math.exp(fmean([math.log(value) for value in values], weights and list(weights)))


def speedups(
    ratios: Mapping[Key, Sequence[float]],
    confidence: float = 0.95,
    exact: bool = False,
    sizes: Mapping[Key, int] | None = None,
) -> dict[Key, Speedup]:
    """Estimate each key's speed-up from its pairs of launches. `exact` ratios have no noise.

    A key whose ratios are means over several `sizes` is that much less noisy than the others.
    """
    from scipy.special import stdtrit

    logs = {key: [math.log(r) for r in values] for key, values in ratios.items() if values}
    variances = {key: variance(values) for key, values in logs.items() if len(values) > 1}
    # A median, so that one disturbed launch does not widen every range. Each variance is first
    # divided by the median of its distribution (Wilson and Hilferty's approximation).
    shares = {key: _SHARED_NOISE + (1 - _SHARED_NOISE) / n for key, n in (sizes or {}).items()}
    centred = [
        each / shares.get(key, 1) / (1 - 2 / (9 * (len(logs[key]) - 1))) ** 3
        for key, each in variances.items()
    ]
    # The median of many is known about as well as a quarter as many degrees would make it.
    most = min(max(_BORROWED_DEGREES, len(variances) // 4), _BORROWED_FROM_MANY)
    typical = median(centred or [0.0])
    results = {}
    for key, values in logs.items():
        own = len(values) - 1
        borrowed = min(most if own else _BORROWED_DEGREES, len(variances) - bool(own))
        margin = 0.0 if exact else _UNSEEN_MARGIN
        if degrees := own + borrowed:
            expected = typical * shares.get(key, 1)
            pooled = (own * variances.get(key, 0.0) + borrowed * expected) / degrees
            quantile = float(stdtrit(degrees, (1 + confidence) / 2))
            if not own:  # one or two disturbed keys must not void the others' only launch
                unseen = _BORROWED_DEGREES - borrowed
                quantile = float(stdtrit(_BORROWED_DEGREES, (1 + confidence) / 2))
                assumed = (_UNSEEN_MARGIN / quantile) ** 2
                pooled = (borrowed * typical + unseen * assumed) / _BORROWED_DEGREES
            margin = min(_MAX_LOG, quantile * math.sqrt(pooled / len(values)))
        mean = fmean(values)
        results[key] = Speedup(*map(math.exp, (mean, mean - margin, mean + margin)))
    return results
