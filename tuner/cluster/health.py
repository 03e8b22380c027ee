"""Spot a node that is much slower than its peers, and would set every collective's pace."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median

from benchmarks.evaluators.session import Session
from topology import hostlist
from topology.model import Level
from topology.placement import Placement
from tuner.messages import log

_MUCH_SLOWER = 2.5


def warn_about_slow_nodes(session: Session, placement: Placement) -> None:
    reports = session.machines
    work_s = {placement.node_of(rank).name: r.work_s for r in reports for rank in r.ranks}
    if (cores := min(report.cores for report in reports)) < placement.ppn:
        log.warning(f"{placement.ppn} ranks outnumber a node's {cores} cores; times will mislead")
    for what, times in (("computes", work_s), ("answers", _latencies_us(session, placement))):
        if slow := much_slower(times):
            log.warning(
                f"{hostlist.abridge(slow)} {what} more than {_MUCH_SLOWER} times slower than "
                "its peers; leave it out, or the results will be tuned to it"
            )


def much_slower(times: Mapping[str, float]) -> list[str]:
    usual = median(times.values()) if len(times) > 2 else float("inf")
    return [name for name, time in times.items() if time > _MUCH_SLOWER * usual]


def _latencies_us(session: Session, placement: Placement) -> dict[str, float]:
    """Return each node's best time to a neighbour on its switch, so only a slow one stands out."""
    by_switch = defaultdict(list)
    for index, node in enumerate(placement.nodes):
        by_switch[node.switch].append(index * placement.ppn)
    pairs = [
        (ranks[i - 1], ranks[i])
        for parity in (0, 1)
        for ranks in by_switch.values()
        for i in range(parity, len(ranks), 2)
        if placement.level_between(ranks[i - 1], ranks[i]) is Level.SWITCH
    ]
    best_us: dict[str, float] = {}
    for pair, time_us in zip(pairs, session.ping_us(pairs, 8), strict=True):
        for name in (placement.node_of(rank).name for rank in pair):
            best_us[name] = min(time_us, best_us.get(name, time_us))
    return best_us
