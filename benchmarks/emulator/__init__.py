"""Real MPI on this machine, its traffic delayed as a topology's network would delay it.

Everything runs slower by one factor, so that two cores keep up. `emulator.h` explains how.
"""

import os
import struct
import sys
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from benchmarks.evaluators.interface import Pair
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from topology.errors import TunerError
from topology.model import Level, Network
from topology.placement import Placement, Shape

MAX_RANKS = 32  # with more, two cores fall behind and the times are the scheduler's

# What this machine can deliver: sixteen ranks that wake together take most of a millisecond on two
# cores, and a copy through loopback runs at a few gigabytes a second, which all must share.
_SHORTEST_LATENCY_US = 800.0
_HIGHEST_BYTES_PER_US = 125.0

# `Settings` and the matrix that follows it, in emulator.h.
_SETTINGS = struct.Struct(f"qd{2 * len(Level)}d{3 * MAX_RANKS}i")
_BYTES_SENT = struct.Struct(f"{MAX_RANKS * MAX_RANKS}q")

# The wrappers replace functions that the compiler would otherwise inline or rename.
_FLAGS = (
    f"-DMAX_RANKS={MAX_RANKS}",
    "-fvisibility=hidden",
    "-fno-builtin-memmove",
    "-U_FORTIFY_SOURCE",
    "-pthread",
    "-ldl",
    "-lm",
)


@dataclass(frozen=True)
class Emulation:
    slowdown: float  # divide times by this
    environment: dict[str, str]  # to add to the launcher's, with the library's `pretended_nodes`
    _table: IO[bytes]

    def bytes_sent(self) -> dict[Pair, int]:
        """Count the bytes that have gone between nodes so far, by pair of ranks.

        The counts include the transport's own: a header of about 32 bytes for each message, and a
        reply of 16 to all but short ones.
        """
        matrix = os.pread(self._table.fileno(), _BYTES_SENT.size, _SETTINGS.size)
        counts = enumerate(_BYTES_SENT.unpack(matrix))
        return {divmod(index, MAX_RANKS): count for index, count in counts if count}


def check_limit(shape: Shape) -> None:
    if sys.platform != "linux":
        raise TunerError("the emulated network needs Linux; use --backend model")
    if shape.ranks > MAX_RANKS:
        raise TunerError(
            f"the emulated network holds at most {MAX_RANKS} ranks, and {shape} has {shape.ranks}; "
            "use --backend model, or real nodes with --hosts or in an allocation"
        )


def slowdown_for(network: Network) -> float:
    """Find the least factor that makes the links between nodes slow enough to emulate."""
    for_latency = _SHORTEST_LATENCY_US / min(x.latency_us for x in network.links[Level.SWITCH :])
    for_bandwidth = network.links[Level.SWITCH].bandwidth_bytes_per_us / _HIGHEST_BYTES_PER_US
    return max(1.0, for_latency, for_bandwidth)


@contextmanager
def emulate(placement: Placement, network: Network) -> Iterator[Emulation]:
    """Set up the network for one launch, which must start and end inside the block."""
    check_limit(placement.shape)
    folder = Path(__file__).parent
    library = shared_library([folder / "emulator.h", *sorted(folder.glob("*.c"))], flags=_FLAGS)
    slowdown = slowdown_for(network)
    # The file has no name, so nothing is left of it however this process ends.
    with tempfile.TemporaryFile(dir="/dev/shm") as table:
        table.write(_settings(placement, network, slowdown) + bytes(_BYTES_SENT.size))
        table.flush()
        location = {"MPI_TUNER_EMULATOR_TABLE": f"/proc/{os.getpid()}/fd/{table.fileno()}"}
        yield Emulation(slowdown, preloading(library) | location, table)


def _settings(placement: Placement, network: Network, slowdown: float) -> bytes:
    nodes = [placement.node_of(rank) for rank in range(placement.ranks)]
    places = zip(
        _renumbered([node.name for node in nodes]),
        _renumbered([node.switch for node in nodes]),
        _renumbered([node.group for node in nodes]),
        strict=True,
    )
    links = [(x.latency_us * slowdown, x.bandwidth_bytes_per_us / slowdown) for x in network.links]
    return _SETTINGS.pack(
        placement.ranks,
        network.send_overhead_us * slowdown,
        *(value for link in links for value in link),
        *(number for place in places for number in place),
        *[0] * (3 * (MAX_RANKS - placement.ranks)),
    )


def _renumbered(keys: Sequence[Hashable]) -> list[int]:
    return [keys.index(key) for key in keys]
