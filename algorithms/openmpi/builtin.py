"""Says what coll/tuned runs where no rule applies. It is the same in 4.1 and 5.0."""

from functools import cache

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import TUNED
from topology.units import parse_size

# A row holds from its rank count on. Each `size:id` names the algorithm used from that size on.
_COMMUTATIVE = {
    "allgather": {
        2: "0:6",
        3: "0:3",
        32: "0:3 1k:5 64k:4",
        64: "0:3 512:5 64k:4",
        128: "0:3 512:5 128k:4 512k:5 1M:4",
        256: "0:3 32:2 128:3 1k:5 128k:4 512k:5 1M:4",
        512: "0:3 64:2 256:3 2k:5",
        1024: "0:3 4:2 8:3 16:2 32:3 256:2 512:3 4k:5",
        2048: "0:2 32:3 128:2 512:3 4k:5",
        4096: "0:3 2:2 8:3 16:2 512:3 4k:5",
    },
    "allgatherv": {
        2: "0:3 2k:5 4k:3 8k:5",
        3: "0:1 256:4 4k:3 8k:4 16k:2 256k:4",
        8: "0:1 1k:2",
        16: "0:1 128:2 256k:3",
        32: "0:1 256:2 8k:3",
        64: "0:1 256:2 4k:3",
        128: "0:2 1k:4 64k:3",
        256: "0:2 1k:3",
        512: "0:2 512:1 1k:2 4k:4 1M:3",
        1024: "0:2 4k:4",
    },
    "allreduce": {
        2: "0:4 8:3 4k:4 8k:3 16k:4 64k:5 256k:6",
        4: "0:4 16:3 8k:6",
        8: "0:3 8k:6",
        16: "0:5 64:3 4k:6",
        32: "0:5 128:6",
        64: "0:3 256k:6",
        128: "0:2 128k:3 256k:6",
        256: "0:2 4k:6",
        512: "0:2 2k:3 16k:6",
        2048: "0:2 2k:5 4k:3 16k:6",
        4096: "0:2 2k:5 16k:3 32k:6",
    },
    "alltoall": {
        2: "0:2 2:5 4:2 16:5 64:2 256:5 4k:2 32k:4 256k:5 1M:2",
        3: "0:4 8k:1 16k:4 64k:1 512k:2 1M:1",
        8: "0:4 256k:1",
        16: "0:4 4:3 512:4 8k:1 32k:4 256k:1 512k:4",
        32: "0:3 512:1 512k:4",
        64: "0:3 1k:1 2k:4 4k:1 256k:2",
        128: "0:3 1k:4 2k:1 256k:2",
        256: "0:3 1k:4 8k:1 32k:2",
        512: "0:3 512:4 8k:1 16k:4 128k:1 256k:2",
        1024: "0:3 512:4 1k:1 2k:4 16k:1 256k:4",
        2048: "0:3 1k:4 4k:1 8k:4 128k:1",
        4096: "0:3 2k:4 8k:1 16k:4 32k:1 64k:4",
    },
    "alltoallv": {
        2: "0:2",
        4: "0:1",
        64: "0:2",
        128: "0:1",
        256: "0:2",
        1024: "0:1",
    },
    "barrier": {
        2: "0:3",
        4: "0:1",
        8: "0:3",
        64: "0:4",
        256: "0:6",
        512: "0:4",
        1024: "0:6",
        4096: "0:4",
    },
    "bcast": {
        2: "0:3 32:5 256:3 512:7 1k:1 32k:5 128k:2 256k:1 512k:6 1M:5",
        4: "0:5 64:6 128:5 2k:6 8k:1 1M:2",
        8: "0:7 8:5 64:7 4k:5 16k:6 32k:1",
        16: "0:7 4k:6 1M:8",
        32: "0:6 2k:7",
        64: "0:7",
        128: "0:6 2:5 16k:1 32k:5 64k:7",
        256: "0:7 16k:4 32k:7",
        1024: "0:7 512k:8",
        2048: "0:7 256k:8",
        4096: "0:7 8k:5 16k:7 256k:8",
    },
    "gather": {
        2: "0:3 2:1 4:2 32k:1 64k:2 128k:3",
        4: "0:2 1k:1 8k:2 32k:1 256k:3",
        8: "0:2",
        256: "0:2 2k:1 8k:2",
        512: "0:2",
    },
    "reduce": {
        2: "0:7 8:4 16:3 32:1 256k:3 512k:2 1M:3",
        4: "0:4 4k:2 64k:5 256k:1 512k:5 1M:1",
        8: "0:4 8k:5",
        16: "0:4 4k:5",
        32: "0:5",
        256: "0:5 8k:6 16k:5",
        512: "0:5",
        2048: "0:5 512:6 1k:5 8k:6 16k:5",
        4096: "0:5 16:6 32:5 1k:6 2k:5 8k:6 16k:5",
    },
    "reduce_scatter": {
        2: "0:3 64k:4 128k:3",
        4: "0:1 8:2 256k:3",
        8: "0:2 256k:3",
        32: "0:1 64:2 2k:4 512k:3",
        64: "0:1 256:2 512:4 2k:2 4k:4",
        128: "0:1 256:2 512:4",
        256: "0:1 256:2 1k:4",
        512: "0:1 512:2 2k:4 8k:2 16k:4",
        1024: "0:1 512:2 4k:4 16k:2 32k:4",
        2048: "0:1 512:2 4k:4",
        4096: "0:1 1k:2 8k:4",
    },
    "reduce_scatter_block": {
        2: "0:2 4:4 8:3 16:4 128:3 256:4 4k:3 8k:4 128k:1",
        4: "0:3 8:2 32:4 256:3 8k:4 16k:3 1M:1",
        8: "0:1 4:3 32:4 128:3 512k:1 4M:4",
        16: "0:1 32:3 512k:1 2M:3 4M:4",
        32: "0:3 4:1 16:4 64k:1 256k:4",
    },
    "scatter": {
        2: "0:3 2:1 128k:3 256k:1",
        4: "0:2 2k:1 4k:2 8k:1 32k:3 1M:1",
        8: "0:2 16k:3 1M:1",
        16: "0:2 16k:1 32k:3",
        32: "0:2 512:3 8k:2 16k:3",
        64: "0:2 512:3",
    },
}
_NON_COMMUTATIVE = {
    "allreduce": {
        2: "0:3 128k:1",
        4: "0:3",
        8: "0:3 1M:2",
        16: "0:3",
        128: "0:2 128k:3 512k:2",
        256: "0:2 4k:3 512k:2",
        512: "0:2 2k:3",
    },
    "reduce": {
        2: "0:6 8:1",
        4: "0:1",
        8: "0:6 1k:1 8k:6 16k:1 256k:6",
        16: "0:6",
        128: "0:6 512:1 1k:6",
        256: "0:6",
    },
    "reduce_scatter": {
        2: "0:1",
    },
    "reduce_scatter_block": {
        2: "0:1",
    },
}


def builtin_choice(
    collective: str, ranks: int, size_bytes: int, is_commutative: bool = True
) -> Candidate:
    """Return what tuned picks for blocks of this size. It leaves scans to coll/basic."""
    size_bytes *= ranks if collective == "reduce_scatter" else 1
    steps = builtin_steps(collective, ranks, is_commutative)
    return steps[max(least for least in steps if least <= size_bytes)]


@cache
def builtin_steps(collective: str, ranks: int, is_commutative: bool = True) -> dict[int, Candidate]:
    """Return each choice by the size from which it holds, in rising order."""
    tables = _COMMUTATIVE if is_commutative else _COMMUTATIVE | _NON_COMMUTATIVE
    if collective not in tables or ranks < 2:
        return {0: Candidate(collective)}
    rows = tables[collective]
    row = rows[max(least for least in rows if least <= ranks)]
    pairs = (step.split(":") for step in row.split())
    return {parse_size(size): TUNED[collective].candidate(int(number)) for size, number in pairs}
