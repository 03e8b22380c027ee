"""Carries a candidate to another placement, so that its parameters keep their meaning."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import LEVEL_NAMES, flaws_in, is_hierarchical
from algorithms.openmpi.catalog import FANOUT, MAX_FANOUT, SEGSIZE
from topology.placement import Placement

# The parameters that count a rank's peers in one step, each with the most that it is scaled to.
_RADIXES = {"k": 1024, FANOUT: MAX_FANOUT}
_MOST_BYTES_FROM_PEERS = 256 << 20  # a rank may keep a buffer for each peer


def spans_of(placement: Placement) -> tuple[int, ...]:
    """Return the most nodes of a switch, of a group and in all; then their ranks, and a node's."""
    switches = Counter((node.group, node.switch) for node in placement.nodes)
    groups = Counter(node.group for node in placement.nodes)
    nodes = (max(switches.values()), max(groups.values()), len(placement.nodes))
    return (*nodes, *(count * placement.ppn for count in nodes), placement.ppn)


def carried(
    candidate: Candidate,
    spans: Collection[tuple[int, int]],
    size_bytes: int,
    offered: Collection[Candidate],
) -> list[Candidate]:
    """Return a candidate's forms on another placement, with those that scale its radix first.

    `spans` pairs the two placements' `spans_of`, and `offered` is what can run on the new one.
    """
    if is_hierarchical(candidate):  # few of ours are offered, but each suits any placement
        is_offered = any(each.algorithm == candidate.algorithm for each in offered)
        forms = _scaled(candidate, spans, size_bytes) if is_offered else []
        return [form for form in forms if not any(flaws_in(form))]
    kin = [each for each in offered if _are_akin(candidate, each)]
    if not (name := _radix_of(candidate)):
        return kin
    # A library's faults can rule out all but its smallest radix.
    widths = [form.number(name) for form in _scaled(candidate, spans, size_bytes)]
    widened = (
        each.with_params(**{name: width})
        for width in widths
        for each in kin
        if each.number(name) >= min(width, 3)
    )
    return list(dict.fromkeys(widened))


def segment_bytes(candidate: Candidate, size_bytes: int) -> int:
    """Return the length of the pieces in which the candidate sends a message of this size."""
    return min(size_bytes, int(candidate.get("chunk_size") or candidate.get(SEGSIZE) or size_bytes))


def without_shape(candidate: Candidate) -> Candidate:
    """Return the candidate less the parameters that only decide who sends to whom."""
    shaping = (*_RADIXES, *LEVEL_NAMES) if is_hierarchical(candidate) else _RADIXES
    return replace(candidate, params=tuple(p for p in candidate.params if p[0] not in shaping))


def _scaled(
    candidate: Candidate, spans: Collection[tuple[int, int]], size_bytes: int
) -> list[Candidate]:
    """Widen a radix that just took in a whole switch, group or job, so that it does so again."""
    if not (name := _radix_of(candidate)):
        return [candidate]
    radix = candidate.number(name)
    most = min(_RADIXES[name], max(radix, _MOST_BYTES_FROM_PEERS // max(size_bytes, 1)))
    everyone = max((old for old, _ in spans), default=0)
    meant = {
        min(new, most)
        for old, new in spans
        if 2 < old <= radix and (radix < 2 * old or old == everyone) and new > 2
    }
    widths = dict.fromkeys([*sorted(meant), radix])
    return [candidate.with_params(**{name: width}) for width in widths]


def _radix_of(candidate: Candidate) -> str | None:
    return next((name for name, _ in candidate.params if name in _RADIXES), None)


def _are_akin(candidate: Candidate, other: Candidate) -> bool:
    """Tell whether both agree on all that they share but the radix. Ranks on a node add some."""
    if candidate.algorithm != other.algorithm or other.is_default:
        return False
    theirs = dict(other.params)
    return all(theirs.get(n, value) == value for n, value in candidate.params if n not in _RADIXES)
