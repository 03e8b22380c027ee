"""Makes one call of any collective, and checks every buffer afterwards."""

from dataclasses import dataclass, field

from mpi4py import MPI

from algorithms.collectives import Block, Collective
from benchmarks.worker.conformance.buffers import Buffer
from benchmarks.worker.conformance.data import PERIOD, Data, Value, reduction

_JUNK = 0x5B

Blocks = list[list[Value]]  # a period of each


@dataclass
class CheckedCall:
    """One rank's arguments."""

    comm: MPI.Comm
    datatype: MPI.Datatype
    op: MPI.Op
    data: Data
    count: int
    root: int
    _expected: list[tuple[Buffer, Blocks]] = field(default_factory=list)

    def is_right(self, called: Collective, in_place: bool) -> bool:
        rank, ranks = self.comm.rank, self.comm.size
        own = [self._values(Block(rank, index)) for index in range(called.input_blocks(ranks))]
        result = [self._values(block) for block in called.result(rank, ranks, self.root)]
        junk = [[(_JUNK,) * len(self.data.element_on(rank).fields)] * PERIOD] * len(result)
        send: object
        receive: object
        if called.is_rooted and called.scatters:  # in place, the root's result stays in its input
            send = self._buffer(called, own, own) if rank == self.root else None
            receive = MPI.IN_PLACE if send and in_place else self._buffer(called, junk, result)
        elif result and in_place:
            # A lone block of input lies where the result will have it.
            before = own if len(own) >= len(result) else [*junk[:rank], *own, *junk[rank + 1 :]]
            send, receive = MPI.IN_PLACE, self._buffer(called, before, result)
        else:
            has_input = "send" in called.parameters or not result
            send = self._buffer(called, own, own) if has_input else None
            receive = self._buffer(called, junk, result) if result else None
        buffers = {"send": send, "receive": receive, "buffer": receive or send}
        called.bind(self.comm, **buffers, shares=[self.count] * ranks, op=self.op, root=self.root)()
        return all(buffer.holds(*blocks) for buffer, blocks in self._expected)

    def _values(self, block: Block) -> list[Value]:
        if block.rank is None:
            period = reduction(self.data, self.comm.size)
        else:
            period = self.data.contribution(block.rank)
        phase = block.position % PERIOD
        return period[phase:] + period[:phase]

    def _buffer(self, called: Collective, before: Blocks, after: Blocks) -> list[object]:
        """Make a buffer argument that holds `before`, and note that it must end with `after`."""
        # Gaps differ between buffers and ranks, so that a copied one shows.
        gap = (2 * self.comm.rank + len(self._expected)) % 255 + 1
        counts = called.block_counts(self.count, self.comm.rank, self.comm.size, self.root)
        buffer = Buffer(self.data.element_on(self.comm.rank), counts, *before, gap=gap)
        self._expected.append((buffer, after))
        if called.can_skew:
            return [buffer.memory, counts, self.datatype]
        # With shares mpi4py wants the whole buffer's count, elsewhere a block's.
        blocks = len(before) if "shares" in called.parameters else 1
        return [buffer.memory, self.count * blocks, self.datatype]
