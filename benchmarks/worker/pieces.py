"""Rank 0 answers whether an allreduce handed its operator the whole vector or pieces of it.

That tells MPICH's ring from its recursive doubling, with no timing involved.
"""

from typing import Any

from benchmarks.worker.answers import answer

_COUNT = 64


def main() -> None:
    from mpi4py import MPI

    sizes_bytes: set[int] = set()

    def note_size(given: Any, *_: object) -> None:
        sizes_bytes.add(len(given))

    operator = MPI.Op.Create(note_size, commute=True)
    MPI.COMM_WORLD.Allreduce(bytearray(_COUNT), bytearray(_COUNT), operator)
    operator.Free()
    if MPI.COMM_WORLD.Get_rank() == 0:
        answer("whole" if sizes_bytes == {_COUNT} else "in pieces")


if __name__ == "__main__":
    main()
