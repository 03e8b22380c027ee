"""What every collective says about itself. A size is one block of a rank's buffer, in bytes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple


class Block(NamedTuple):
    """One block of a rank's input."""

    rank: int | None  # None for all ranks' blocks, reduced in rank order
    position: int = 0


class Collective(NamedTuple):
    name: str
    # In C's order, before the communicator: send, receive, count, type, op, root; `counts` and
    # `offsets` of the result's blocks; `shares`, the counts that a reduction scatters; and
    # `buffer`, which is the root's input and the other ranks' result.
    parameters: tuple[str, ...]
    # The right answer: what a rank receives, from its rank, the number of ranks and the root.
    result: Callable[[int, int, int], Sequence[Block]]
    schedules: str  # where they are, since they need numpy
    scatters: bool = False  # the input has a block for each rank
    gathers: bool = False  # the result has a block from each rank
    size_key: str | None = "avg_msg_size"  # what an MPICH tuning file tests; None without a size
    is_blocking: bool = True
    hands_over_to: str | None = None  # whose algorithms its `nb` can run

    @property
    def function(self) -> str:
        """C's, with large counts if it takes any."""
        return f"MPI_{self.name.capitalize()}{'_c' * ('type' in self.parameters)}"

    @property
    def is_rooted(self) -> bool:
        return "root" in self.parameters

    @property
    def reduces(self) -> bool:
        return "op" in self.parameters

    @property
    def has_in_place(self) -> bool:
        return "send" in self.parameters

    def bind(self, comm: Any, **arguments: object) -> Callable[[], object]:
        """The whole call through mpi4py, which takes the count and the type with each buffer."""
        given = (arguments[name] for name in self.parameters if name in arguments)
        start = partial(getattr(comm, self.name.capitalize()), *given)
        return start if self.is_blocking else lambda: start().Wait()

    def input_blocks(self, ranks: int) -> int:
        return ranks if self.scatters else 1

    def buffer_bytes(self, size_bytes: int, ranks: int) -> int:
        """The larger of a rank's two buffers."""
        return size_bytes * (ranks if self.scatters or self.gathers else 1)

    def key_bytes(self, size_bytes: int, ranks: int) -> int:
        """The value of `size_key` in a call of this size."""
        is_total = self.size_key == "total_msg_size"
        return self.buffer_bytes(size_bytes, ranks) if is_total else size_bytes
