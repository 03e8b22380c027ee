"""Picks the few candidates of our own that are worth timing at one size."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, product

from algorithms.candidate import Candidate
from algorithms.collectives import collective
from algorithms.cost.fabric import Fabric
from algorithms.cost.levels import Chunking, Load
from algorithms.hierarchical.entries import (
    LEVELS,
    MODES_OF,
    OWN_ALGORITHMS,
    SHARED_LEVELS,
    Mode,
    Scheme,
    are_sound,
    spell,
)
from algorithms.hierarchical.steps import are_available, stages_of
from topology.model import Level, Network, Node
from topology.placement import Placement

_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 8 << 10, 4 << 20
# Only so many chunks fly at once, which matters most where each has to come back.
_MOST_CHUNKS, _MOST_UNROOTED_CHUNKS, _MOST_SHORT_CHUNKS = 512, 64, 16
# Where messages cost more than the probe saw, as on shared cores, those that send fewer win.
_DOUBTS = (16, 64, 4, 0.25)  # times the send overhead, for each message of the average rank
_LEAST_OVERHEAD_PER_LATENCY = 0.05  # a probe of few busy ranks can miss the overhead altogether
_REFINED_FOR_EACH_DOUBT = 2
_RUNNERS_UP = 3
_CLOSE_BEHIND = 1.3  # a runner-up's rough time is within this factor of the best
_MOST_SCRATCH_MESSAGES, _NEGLIGIBLE_SCRATCH_BYTES, _MOST_SCRATCH_BYTES = 6, 1 << 20, 8 << 20
_MOST_SHARED_BYTES = 16 << 10  # the window gains nothing on longer messages
_MOST_SIFTED_RANKS, _MOST_REFINED_RANKS = 256, 1024
_SAMPLED_CHILDREN = (32, 16, 8, 6, 4)

_Choice = tuple[Scheme, int]  # with its chunk size


class _Sieve:
    """Ranks schemes by a rough time, on as much of a placement as is quick to work through."""

    def __init__(self, name: str, placement: Placement, network: Network) -> None:
        self._name, self.placement = name, placement
        self._fabric = Fabric(network, placement)
        self._loads: dict[int, Load] = {}  # by the hash of their messages
        self._load = cache(self._find_load)
        least_us = _LEAST_OVERHEAD_PER_LATENCY * network.links[Level.SWITCH].latency_us
        self._message_us = max(network.send_overhead_us, least_us) / placement.ranks

    def ranked(
        self, schemes: Iterable[Scheme], chunkings: Mapping[int, Chunking]
    ) -> list[dict[_Choice, float]]:
        """Return, for each doubt, the schemes at their best chunk size, from the fastest.

        Of those that send the same messages, only the first is listed.
        """
        firsts: dict[Load, Scheme] = {}
        for scheme in schemes:
            firsts.setdefault(self._load(scheme), scheme)
        times_us = {
            (scheme, chunk): (load.rough_us(cut), load.messages * cut.chunks * self._message_us)
            for load, scheme in firsts.items()
            for chunk, cut in chunkings.items()
            if _has_room(load.scratch_chunks, cut)
        }
        rankings = []
        for doubt in _DOUBTS:
            doubted = {key: usual + doubt * extra for key, (usual, extra) in times_us.items()}
            bests = _firsts(sorted(doubted, key=doubted.__getitem__), lambda scheme: scheme)
            rankings.append({key: doubted[key] for key in bests})
        return rankings

    def _find_load(self, scheme: Scheme) -> Load:
        stages = stages_of(self._name, scheme, self.placement)
        sent = hash(tuple(a.tobytes() for s in stages for a in (s.sources, s.targets, s.spans)))
        if sent not in self._loads:
            self._loads[sent] = Load(self._fabric, stages)
        return self._loads[sent]


class HierarchicalSpace:
    """Sifts all schemes at their main radices, and then the best of them at every radix."""

    def __init__(self, collective: str, placement: Placement, network: Network) -> None:
        self._collective, self._network, self._ranks = collective, network, placement.ranks
        self._coarse = self._fine = _Sieve(
            collective, _sample(placement, _MOST_SIFTED_RANKS), network
        )
        if placement.ranks > _MOST_SIFTED_RANKS:
            self._fine = _Sieve(collective, _sample(placement, _MOST_REFINED_RANKS), network)
        in_use = _levels_in_use(self._coarse.placement)
        self._schemes = [
            scheme
            for name, entry in OWN_ALGORITHMS.items()
            if collective in entry.collectives and 1 < placement.ranks <= entry.most_ranks
            for scheme in all_schemes(name, collective, in_use, entry.radices[:2])
        ]

    def candidates(self, size_bytes: int) -> list[Candidate]:
        """Return this size's candidates, with the safest bet first; none without a compiler."""
        if not (self._schemes and size_bytes and are_available()):
            return []
        promising = []
        for ranking in self._rank(self._coarse, self._schemes, size_bytes):
            promising += [*list(ranking)[:_REFINED_FOR_EACH_DOUBT], *_each_algorithms_best(ranking)]
        refined = [
            scheme._replace(radix=radix)
            for scheme, _ in promising
            for radix in OWN_ALGORITHMS[scheme.algorithm].radices or [0]
        ]
        rankings = self._rank(self._fine, refined, size_bytes)
        kept = dict.fromkeys(choice for ranking in rankings for choice in list(ranking)[:1])
        runners_up = [
            choice
            for pick in (_each_algorithms_best, list)
            for ranking in rankings[-2:]
            for choice in pick(ranking)[:_RUNNERS_UP]
            if choice not in kept and ranking[choice] <= _CLOSE_BEHIND * min(ranking.values())
        ]
        others = [*self._through_the_window(kept, size_bytes), *runners_up]
        chosen = [*kept, *list(dict.fromkeys(others))[:_RUNNERS_UP]]
        return [scheme.candidate(self._collective, chunk) for scheme, chunk in chosen]

    def _through_the_window(self, choices: Iterable[_Choice], size_bytes: int) -> list[_Choice]:
        """Return the twins of the first and the last of these. No model can tell a twin's gain."""
        if self._coarse.placement.ppn == 1 or size_bytes > _MOST_SHARED_BYTES:
            return []
        schemes = [scheme for scheme, chunk in choices if scheme.algorithm == LEVELS and not chunk]
        return [(each._replace(algorithm=SHARED_LEVELS), 0) for each in schemes[:1] + schemes[-1:]]

    def _rank(
        self, sieve: _Sieve, schemes: Sequence[Scheme], size_bytes: int
    ) -> list[dict[_Choice, float]]:
        name, ranks = self._collective, sieve.placement.ranks
        # A sample has fewer blocks, so each is larger, and the network carries as much.
        scale = self._ranks // ranks if collective(name).buffer_bytes(1, ranks) > 1 else 1
        chunkings = {
            chunk: Chunking.of(name, ranks, scale * size_bytes, scale * chunk)
            for chunk in self._chunk_sizes(size_bytes)
        }
        return sieve.ranked(schemes, chunkings)

    def _chunk_sizes(self, size_bytes: int) -> list[int]:
        """Return powers of two that give chunks of a fair size and number, and 0 for none."""
        called = collective(self._collective)
        blocks = called.buffer_bytes(1, self._ranks)
        most_bytes = max(_MOST_CHUNK_BYTES // blocks, _LEAST_CHUNK_BYTES // 8)
        most_chunks = _MOST_CHUNKS if called.is_rooted else _MOST_UNROOTED_CHUNKS
        least_bytes = max(
            _LEAST_CHUNK_BYTES / blocks, min(size_bytes / most_chunks, most_bytes / 8)
        )
        # A sender waits for no receipt of so small a piece, or of a share of two or four.
        unacknowledged = [n * (self._network.acknowledged_above_bytes or 0) for n in (1, 2, 4)]
        sizes = {*(1 << power for power in range(3, 31)), *unacknowledged}
        fair = {n for n in sizes if least_bytes <= n <= most_bytes and n < size_bytes}
        fair |= {n for n in unacknowledged if n < size_bytes <= _MOST_SHORT_CHUNKS * n}
        return [0] * (size_bytes <= most_bytes) + sorted(fair, reverse=True)


def _firsts(choices: Iterable[_Choice], kind_of: Callable[[Scheme], Hashable]) -> list[_Choice]:
    firsts: dict[Hashable, _Choice] = {}
    for choice in choices:
        firsts.setdefault(kind_of(choice[0]), choice)
    return list(firsts.values())


def _each_algorithms_best(ranking: Iterable[_Choice]) -> list[_Choice]:
    return _firsts(ranking, lambda scheme: scheme.algorithm)


def _has_room(scratch_chunks: float, cut: Chunking) -> bool:
    most_bytes = max(_MOST_SCRATCH_MESSAGES * cut.total_bytes, _NEGLIGIBLE_SCRATCH_BYTES)
    return scratch_chunks * cut.chunk_bytes <= min(most_bytes, _MOST_SCRATCH_BYTES)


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


def _sample(placement: Placement, most_ranks: int) -> Placement:
    """Return the placement, or else the largest part of it that has no more ranks."""
    parts = (_first_children(placement, children) for children in _SAMPLED_CHILDREN)
    return next(each for each in chain([placement], parts) if each.ranks <= most_ranks)


def _first_children(placement: Placement, children: int) -> Placement:
    """Return a smaller placement, which keeps the first few children at each level."""
    switches: dict[int, dict[int, None]] = {}
    counts: Counter[tuple[int, int]] = Counter()
    nodes: list[Node] = []
    for node in placement.nodes:
        if node.group not in switches and len(switches) == children:
            continue
        in_group = switches.setdefault(node.group, {})
        if node.switch not in in_group and len(in_group) == children:
            continue
        in_group[node.switch] = None
        counts[node.group, node.switch] += 1
        if counts[node.group, node.switch] <= children:
            nodes.append(node)
    return Placement(tuple(nodes), min(placement.ppn, children))
