"""The testbeds that figures are taken on, their sizes, and what their networks allow."""

from typing import NamedTuple

from algorithms.collectives import collective
from topology.model import Link

_SIZES, _BLOCK_SIZES = (8, 1000, 24000, 200000, 1048576), (8, 1000, 8000, 65536)
_BYTES_PER_US = 125.0


class Form(NamedTuple):
    """The arguments of `running_testbed`."""

    nodes: int
    per_switch: int | str
    per_group: int | str
    delays_us: tuple[int, int, int]
    scatter: int

    @property
    def links(self) -> tuple[Link, ...]:
        return Link(1, 10_000), *(Link(delay_us, _BYTES_PER_US) for delay_us in self.delays_us)

    def bound_us(self, name: str, size_bytes: int) -> float:
        """Return the longest latency, plus the time of the busiest link in one direction.

        All links are alike, and a single node's has the most ranks beyond it.
        """
        called = collective(name)
        blocks = self.nodes - 1 if called.gathers or called.scatters else 1
        return self.delays_us[-1] + blocks * size_bytes / _BYTES_PER_US


FORMS = {
    "uneven": Form(16, "5 2 6 3", "7 9", (500, 2000, 8000), 0),
    "even": Form(16, 4, 8, (500, 2000, 8000), 0),
    "odd": Form(11, 3, 6, (400, 1500, 6000), 0),
    "shuffled": Form(16, 4, 8, (500, 2000, 8000), 1),
}


def sizes_of(name: str) -> tuple[int, ...]:
    called = collective(name)
    if not called.size_key:
        return (4,)  # which time_collectives.c ignores
    return _BLOCK_SIZES if called.gathers or called.scatters else _SIZES
