"""Picks the few candidates of our own that are worth timing at one size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

from algorithms.candidate import Candidate
from algorithms.cost.fabric import Fabric
from algorithms.cost.levels import Chunking, Load
from algorithms.hierarchical.entries import MODES_OF, OWN_ALGORITHMS, Mode, Scheme, are_sound, spell
from algorithms.hierarchical.steps import are_available, stages_of
from topology.model import Level, Network, Node
from topology.placement import Placement

_CHUNK_SIZES = (0, 8 << 10, 32 << 10, 128 << 10, 512 << 10)
_MOST_CHUNKS = 128
# Where messages cost more than the probe saw, as on shared cores, those that send fewer win.
_DOUBTS = (16, 64, 4, 1)  # times the send overhead, for each message of the average rank
_LEAST_OVERHEAD_PER_LATENCY = 0.05  # a probe of few busy ranks can miss the overhead altogether
_KEPT_FOR_EACH_DOUBT = 2
_CLOSE_BEHIND = 2  # each algorithm's best is kept if its rough time is within this factor
_MOST_SCRATCH_MESSAGES, _NEGLIGIBLE_SCRATCH_BYTES = 6, 1 << 20
_MOST_SIFTED_RANKS, _SAMPLED_CHILDREN = 256, 4


class HierarchicalSpace:
    """Sifts all combinations by a rough time, on a part of a large placement."""

    def __init__(self, collective: str, placement: Placement, network: Network) -> None:
        self._collective, self._network = collective, network
        self._is_sampled = placement.ranks > _MOST_SIFTED_RANKS
        self._placement = _sample(placement) if self._is_sampled else placement
        self._algorithms = [
            name
            for name, entry in OWN_ALGORITHMS.items()
            if collective in entry.collectives and 1 < placement.ranks <= entry.most_ranks
        ]
        self._loads = cache(self._find_loads)

    def candidates(self, size_bytes: int) -> list[Candidate]:
        """Return this size's candidates, with the safest bet first; none without a compiler."""
        name, ranks = self._collective, self._placement.ranks
        if not (self._algorithms and size_bytes and are_available()):
            return []
        network = self._network
        # A sender waits for no receipt of so small a piece, or of a share of four.
        unacknowledged = [n * (network.acknowledged_above_bytes or 0) for n in (1, 4)]
        chunkings = {
            chunk: Chunking.of(name, ranks, size_bytes, chunk)
            for chunk in (*_CHUNK_SIZES, *unacknowledged)
            if not chunk or chunk < size_bytes <= chunk * _MOST_CHUNKS
        }
        least_us = _LEAST_OVERHEAD_PER_LATENCY * network.links[Level.SWITCH].latency_us
        message_us = max(network.send_overhead_us, least_us) / ranks
        times_us = {
            (scheme, chunk): (load.rough_us(cut), load.messages * cut.chunks * message_us)
            for scheme, load in self._loads().items()
            for chunk, cut in chunkings.items()
            if _has_room(load.scratch_chunks, cut)
        }
        kept = []
        for doubt in _DOUBTS:
            doubted = {key: usual + doubt * extra for key, (usual, extra) in times_us.items()}
            kept += sorted(doubted, key=doubted.__getitem__)[:_KEPT_FOR_EACH_DOUBT]
        plain_us = {key: sum(parts) for key, parts in times_us.items()}
        ranked = sorted(plain_us, key=plain_us.__getitem__)
        bests = {key[0].algorithm: key for key in reversed(ranked)}.values()
        kept += [key for key in bests if plain_us[key] <= _CLOSE_BEHIND * plain_us[ranked[0]]]
        if self._is_sampled:
            kept = [(s, c) for scheme, c in kept for s in self._at_any_radix(scheme, chunkings[c])]
        return [scheme.candidate(name, chunk) for scheme, chunk in dict.fromkeys(kept)]

    def _at_any_radix(self, scheme: Scheme, cut: Chunking) -> list[Scheme]:
        """Return the scheme at each radix that it has room for: a sample cannot tell them apart."""
        if not scheme.radix:
            return [scheme]
        only_splits = set(scheme.modes) <= set(spell((Mode.MERGE, Mode.SPLIT)))
        scratch_per_child = self._loads()[scheme].scratch_chunks / _SAMPLED_CHILDREN
        return [
            scheme._replace(radix=k)
            for k in OWN_ALGORITHMS[scheme.algorithm].radices
            if k <= _SAMPLED_CHILDREN or only_splits or _has_room(scratch_per_child * k, cut)
        ]

    def _find_loads(self) -> dict[Scheme, Load]:
        """Return the loads. Of the schemes that send the same messages, only the first has one."""
        name, placement = self._collective, self._placement
        fabric, loads, seen = Fabric(self._network, placement), {}, set()
        for algorithm in self._algorithms:
            for scheme in all_schemes(algorithm, name, _levels_in_use(placement)):
                stages = stages_of(name, scheme, placement)
                sent = tuple(a.tobytes() for s in stages for a in (s.sources, s.targets, s.spans))
                if hash(sent) not in seen:
                    seen.add(hash(sent))
                    loads[scheme] = Load(fabric, stages)
        return loads


def _has_room(scratch_chunks: float, cut: Chunking) -> bool:
    most_bytes = max(_MOST_SCRATCH_MESSAGES * cut.total_bytes, _NEGLIGIBLE_SCRATCH_BYTES)
    return scratch_chunks * cut.chunk_bytes <= most_bytes


def _levels_in_use(placement: Placement) -> list[Level]:
    nodes = placement.nodes
    switches, groups = {(n.group, n.switch) for n in nodes}, {n.group for n in nodes}
    counts = placement.ranks, len(nodes), len(switches), len(groups), 1
    return [level for level in Level if counts[level] > counts[level + 1]]


def all_schemes(
    algorithm: str, collective: str, in_use: Sequence[Level], radices: Sequence[int] = ()
) -> list[Scheme]:
    """Return an algorithm with each combination of its parameters."""
    entry = OWN_ALGORITHMS[algorithm]
    every_modes = _all_modes(collective, in_use) if entry.has_modes else [""]
    allowed = [min(k, entry.most_radix) for k in radices or entry.radices]
    combinations = product(allowed if entry.radices else [0], every_modes)
    return [Scheme(algorithm, modes, radix) for radix, modes in combinations]


def _all_modes(collective: str, in_use: Sequence[Level]) -> Iterator[str]:
    """Yield the sound modes, starting with those that merge least.

    Another job may use more levels, so each unused one follows the level below it.
    """
    for chosen in product(MODES_OF[collective][::-1], repeat=len(in_use)):
        given = dict(zip(in_use, chosen, strict=True))
        modes: list[Mode] = []
        for level in Level:
            modes.append(given.get(level, modes[-1] if modes else Mode.MERGE))
        if are_sound(tuple(modes)):
            yield spell(tuple(modes))


def _sample(placement: Placement) -> Placement:
    """Return a smaller placement, which keeps the first few children at each level."""
    switches: dict[int, dict[int, None]] = {}
    counts: Counter[tuple[int, int]] = Counter()
    nodes: list[Node] = []
    for node in placement.nodes:
        if node.group not in switches and len(switches) == _SAMPLED_CHILDREN:
            continue
        in_group = switches.setdefault(node.group, {})
        if node.switch not in in_group and len(in_group) == _SAMPLED_CHILDREN:
            continue
        in_group[node.switch] = None
        counts[node.group, node.switch] += 1
        if counts[node.group, node.switch] <= _SAMPLED_CHILDREN:
            nodes.append(node)
    return Placement(tuple(nodes), min(placement.ppn, _SAMPLED_CHILDREN))
