"""Lists coll/tuned's collectives and algorithms under their ids, and HAN's choices."""

from dataclasses import dataclass

from algorithms.candidate import Candidate
from algorithms.mpich.terms import Version

SUPPORTED_VERSIONS: tuple[Version, ...] = ((4, 1), (5, 0))
SEGSIZE, FANOUT = "segsize", "fanout"  # a segment size of 0 leaves the buffer whole
MAX_FANOUT = 32

# Where HAN outranks tuned, one can also run tuned among all ranks, or HAN without its pipeline.
FLAT_TUNED, HAN_SIMPLE = "tuned", "han_simple"
HAN_COLLECTIVES = ("allgather", "allreduce", "barrier", "bcast", "gather", "reduce", "scatter")

# HAN and some algorithms call these collectives, so rules for these also change them.
PARTS = ("reduce", "bcast", "gather", "scatter")


@dataclass(frozen=True)
class Algorithm:
    name: str  # as ompi_info has it
    parameters: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()  # other collectives, which follow their own rules
    since: Version = SUPPORTED_VERSIONS[0]


@dataclass(frozen=True)
class Tuned:
    """Describes one collective of coll/tuned and its algorithms."""

    name: str
    number: int
    algorithms: tuple[Algorithm, ...]  # their ids count from 1
    matches_all_blocks: bool = False  # its rules see a block's size times the ranks
    has_size: bool = True  # otherwise its rules always see 0

    def algorithm(self, name: str) -> Algorithm | None:
        return next((each for each in self.algorithms if each.name == name), None)

    def number_of(self, name: str) -> int:
        """Return the algorithm's id, or 0, which keeps the built-in choice, if there is none."""
        return next((n for n, each in enumerate(self.algorithms, 1) if each.name == name), 0)

    def candidate(self, number: int, fanout: int = 0, segsize: int = 0) -> Candidate:
        """Return the candidate that a rule with these fields runs."""
        if not number:
            return Candidate(self.name)
        algorithm = self.algorithms[number - 1]
        values = {FANOUT: min(max(fanout, 1), MAX_FANOUT), SEGSIZE: segsize}
        params = {name: values[name] for name in algorithm.parameters}
        return Candidate.of(self.name, algorithm.name, **params)

    def matched_bytes(self, size_bytes: int, ranks: int) -> int:
        """Return the size by which a rule is chosen, for blocks of this size."""
        return size_bytes * self.has_size * (ranks if self.matches_all_blocks else 1)


def _plain(names: str) -> tuple[Algorithm, ...]:
    return tuple(map(Algorithm, names.split()))


def _segmented(names: str) -> tuple[Algorithm, ...]:
    return tuple(Algorithm(name, (SEGSIZE,)) for name in names.split())


_CHAIN = Algorithm("chain", (FANOUT, SEGSIZE))
_SPARBIT = Algorithm("sparbit", since=(5, 0))
_ALLGATHER = (
    Algorithm("linear", calls=("gather", "bcast")),
    *_plain("bruck recursive_doubling ring neighbor two_proc"),
    _SPARBIT,
)
_ALLGATHERV = (
    Algorithm("gatherv_bcast", calls=("bcast",)),  # ompi_info calls it "default", but it is not
    *_plain("bruck ring neighbor two_proc"),
    _SPARBIT,
)
_ALLREDUCE = (
    Algorithm("basic_linear"),
    Algorithm("nonoverlapping", calls=("reduce", "bcast")),
    *_plain("recursive_doubling ring"),
    *_segmented("segmented_ring"),
    Algorithm("rabenseifner"),
)
_BCAST = (
    Algorithm("basic_linear"),
    _CHAIN,
    *_segmented("pipeline split_binary_tree binary_tree binomial knomial"),
    *_plain("scatter_allgather scatter_allgather_ring"),
)
_REDUCE = (
    Algorithm("linear"),
    _CHAIN,
    *_segmented("pipeline binary binomial in-order_binary"),
    Algorithm("rabenseifner"),
)
_REDUCE_SCATTER = (
    Algorithm("non-overlapping", calls=("reduce",)),
    *_plain("recursive_halving ring butterfly"),
)
_REDUCE_SCATTER_BLOCK = (
    Algorithm("basic_linear", calls=("reduce", "scatter")),
    *_plain("recursive_doubling recursive_halving butterfly"),
)
_ALLTOALL = _plain("linear pairwise modified_bruck linear_sync two_proc")
_BARRIER = _plain("linear double_ring recursive_doubling bruck two_proc tree")
_GATHER = (*_plain("basic_linear binomial"), *_segmented("linear_sync"))
_SCAN = _plain("linear recursive_doubling")

TUNED = {
    each.name: each
    for each in (
        Tuned("allgather", 0, _ALLGATHER, matches_all_blocks=True),
        Tuned("allgatherv", 1, _ALLGATHERV),
        Tuned("allreduce", 2, _ALLREDUCE),
        Tuned("alltoall", 3, _ALLTOALL, matches_all_blocks=True),
        Tuned("alltoallv", 4, _plain("basic_linear pairwise"), has_size=False),
        Tuned("barrier", 6, _BARRIER, has_size=False),
        Tuned("bcast", 7, _BCAST),
        Tuned("exscan", 8, _SCAN, matches_all_blocks=True),
        Tuned("gather", 9, _GATHER, matches_all_blocks=True),
        Tuned("reduce", 11, _REDUCE),
        Tuned("reduce_scatter", 12, _REDUCE_SCATTER, matches_all_blocks=True),
        Tuned("reduce_scatter_block", 13, _REDUCE_SCATTER_BLOCK, matches_all_blocks=True),
        Tuned("scan", 14, _SCAN, matches_all_blocks=True),
        Tuned("scatter", 15, _plain("basic_linear binomial linear_nb"), matches_all_blocks=True),
    )
}


def part_bytes(collective: str, part: str, ranks: int, size_bytes: int) -> int:
    """Return the size with which one of a collective's algorithms calls this other collective."""
    keeps_size = collective == "allreduce" or part in ("gather", "scatter")
    return size_bytes if keeps_size else size_bytes * ranks


def segment_bytes(candidate: Candidate) -> int:
    return int(candidate.get(SEGSIZE) or 0)


def algorithm_of(candidate: Candidate) -> Algorithm | None:
    """Return the candidate's algorithm in tuned. The default and HAN's choices have none."""
    tuned = TUNED.get(candidate.collective)
    return tuned.algorithm(candidate.algorithm) if tuned else None
