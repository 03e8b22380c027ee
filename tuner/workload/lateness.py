"""How much of a collective's time was spent waiting for late ranks, which no algorithm cures."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from benchmarks.preload.recorder import RecordedRank

Row = tuple[int, str, int, int]  # a group, a collective, its size and its ranks
_STANDARD_ERRORS = 2


def waiting_shares(job: Sequence[RecordedRank]) -> dict[Row, float]:
    """Return the share of each row's time that was waiting, going by the ranks' samples."""
    by_group = defaultdict(list)
    for rank in job:
        for tally in rank.tallies:
            by_group[tally.group].append((rank, tally))
    shares = {}
    for group, entries in by_group.items():
        if not group:  # calls between two groups, whose members are unknown
            continue
        numbers: dict[Row, int] = {}
        totals: dict[int, list[float]] = defaultdict(lambda: [0, 0])  # calls and their seconds
        samples, rows = [], []
        for rank, tally in entries:
            row = (group, tally.collective, tally.size_bytes, tally.ranks)
            number = numbers.setdefault(row, len(numbers))
            totals[number][0] += tally.calls
            totals[number][1] += tally.time_ns / 1e9
            samples.append(rank.arrivals(tally))
            rows.append(np.full(len(samples[-1]), number))
        members = len({rank.rank for rank, _ in entries})
        found = _sampled_calls(np.concatenate(samples), np.concatenate(rows), members)
        for row, number in numbers.items():
            shares[row] = _share(found[number], *totals[number])
    return shares


def _sampled_calls(
    samples: NDArray[np.float64], rows: NDArray[np.int64], members: int
) -> dict[int, list[tuple[float, float]]]:
    """Return, by row, the mean waiting and own time of each call that all members sampled.

    A rank is late only as far as it computed for longer. Otherwise it was held up in MPI, often by
    the algorithm of the call before.
    """
    found = defaultdict(list)
    order = np.argsort(samples[:, 0])
    for call in np.split(order, np.flatnonzero(np.diff(samples[order, 0])) + 1):
        if len(call) != members:
            continue
        _, came, computed, inside, lasted = samples[call].T
        suspects = (came.argmax(), computed.argmax())
        late = np.max([np.minimum(came[i] - came, computed[i] - computed) for i in suspects], 0)
        waiting = (late - (lasted - inside)).clip(0, inside)
        for row in np.unique(rows[call]):
            own = rows[call] == row
            found[row].append((waiting[own].mean(), (inside - waiting)[own].mean()))
    return found


def _share(sampled: Iterable[tuple[float, float]], calls: float, total_s: float) -> float:
    """Scale a sample up to all calls.

    A rare long wait is easily missed or overrated, whereas a call's own time varies little. So the
    latter bounds the estimate.
    """
    if not (sampled and total_s):
        return 0.0
    waiting, own = np.array(sampled).T
    margin = _STANDARD_ERRORS * own.std(ddof=1) / math.sqrt(len(own)) if own[1:].size else own[0]
    own_s = np.clip(total_s / calls - waiting.mean(), own.mean() - margin, own.mean() + margin)
    return float(np.clip(1 - calls * own_s / total_s, 0, 1))
