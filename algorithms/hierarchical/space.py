"""The few candidates of our own that are worth a place in one size's race."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

from algorithms.candidate import Candidate
from algorithms.cost.fabric import Fabric
from algorithms.cost.levels import Load
from algorithms.hierarchical.entries import MODES_OF, Mode, Modes, are_sound, hierarchical
from algorithms.hierarchical.schedule import Chunking, stages_of
from algorithms.hierarchical.units import Members
from topology.model import Level, Network, Node
from topology.placement import Placement

_RADICES = (16, 4)
_CHUNK_SIZES = (0, 8 << 10, 32 << 10, 128 << 10, 512 << 10)
_MOST_CHUNKS = 128
# Where messages cost more than the probe saw, as on shared cores, those that send fewer win.
_DOUBTS = (16, 64, 4, 1)  # times the send overhead, for each message of the average rank
_LEAST_OVERHEAD_PER_LATENCY = 0.05  # a probe of few busy ranks can miss the overhead altogether
_KEPT_FOR_EACH_DOUBT = 2
_MOST_SCRATCH_MESSAGES, _NEGLIGIBLE_SCRATCH_BYTES = 6, 1 << 20
_MOST_SIFTED_RANKS, _SAMPLED_CHILDREN = 256, 4


class HierarchicalSpace:
    """Sifts all combinations by a rough time, on a part of a large placement."""

    def __init__(self, collective: str, placement: Placement, network: Network) -> None:
        self._collective, self._network = collective, network
        self._is_sampled = placement.ranks > _MOST_SIFTED_RANKS
        self._placement = _sample(placement) if self._is_sampled else placement
        self._loads = cache(self._find_loads)

    def candidates(self, size_bytes: int) -> list[Candidate]:
        """The first is the safest bet."""
        name, ranks = self._collective, self._placement.ranks
        if name not in MODES_OF or ranks == 1 or not size_bytes:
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
            (*scheme, chunk): (load.rough_us(cut), load.messages * cut.chunks * message_us)
            for scheme, load in self._loads().items()
            for chunk, cut in chunkings.items()
            if _has_room(load.scratch_chunks, cut)
        }
        kept = []
        for doubt in _DOUBTS:
            doubted = {key: usual + doubt * extra for key, (usual, extra) in times_us.items()}
            kept += sorted(doubted, key=doubted.__getitem__)[:_KEPT_FOR_EACH_DOUBT]
        if self._is_sampled:  # a sample cannot tell the radices apart
            kept = [
                (modes, k, chunk)
                for modes, sampled_k, chunk in kept
                for k in _RADICES
                if k <= _SAMPLED_CHILDREN
                or set(modes) <= {Mode.MERGE, Mode.SPLIT}
                or _has_room(
                    self._loads()[modes, sampled_k].scratch_chunks * k / _SAMPLED_CHILDREN,
                    chunkings[chunk],
                )
            ]
        return [hierarchical(name, *key) for key in dict.fromkeys(kept)]

    def _find_loads(self) -> dict[tuple[Modes, int], Load]:
        """Of the schemes that send the same messages, the first stands for all."""
        members, fabric = Members(self._placement), Fabric(self._network, self._placement)
        loads, seen = {}, set()
        for radix, modes in product(_RADICES, all_modes(self._collective, members.levels_in_use)):
            form = members.nest(modes, radix).form
            if form not in seen:
                seen.add(form)
                stages = stages_of(self._collective, members, modes, radix, 0)
                loads[modes, radix] = Load(fabric, stages)
        return loads


def _has_room(scratch_chunks: float, cut: Chunking) -> bool:
    most_bytes = max(_MOST_SCRATCH_MESSAGES * cut.total_bytes, _NEGLIGIBLE_SCRATCH_BYTES)
    return scratch_chunks * cut.chunk_bytes <= most_bytes


def all_modes(collective: str, in_use: Sequence[Level]) -> Iterator[Modes]:
    """Those that merge least come first.

    Another job may use more levels, so each unused one follows the level below it.
    """
    for chosen in product(MODES_OF[collective][::-1], repeat=len(in_use)):
        given = dict(zip(in_use, chosen, strict=True))
        modes: list[Mode] = []
        for level in Level:
            modes.append(given.get(level, modes[-1] if modes else Mode.MERGE))
        if are_sound(tuple(modes)):
            yield tuple(modes)


def _sample(placement: Placement) -> Placement:
    """The first few children at each level."""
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
