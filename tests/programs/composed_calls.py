"""Tries compositions, under inner_calls.c: composed_calls.py COLLECTIVE:NAME:COUNT...

It aborts on anything wrong. For each, rank 0 prints the calls that the library got.
"""

import ctypes
import mmap
import sys
from array import array
from threading import Thread

from mpi4py import MPI

from algorithms.collectives import COLLECTIVES
from benchmarks.worker.conformance.call import CheckedCall
from benchmarks.worker.conformance.data import DATA

world, preloaded = MPI.COMM_WORLD, ctypes.CDLL(None)
inner_calls = (ctypes.c_char * 1000).in_dll(preloaded, "inner_calls")
allocations = ctypes.c_int.in_dll(preloaded, "selectors_allocations")


def check(collective, count, comm=world, root=0, in_place=False):
    call = CheckedCall(comm, MPI.DOUBLE, MPI.SUM, DATA["double"], count, root)
    assert call.is_right(collective, in_place and collective.has_in_place)


def check_every_root_and_form(collective, count):
    for root in range(world.size if collective.is_rooted else 1):
        for in_place in (False, True):
            check(collective, count, world, root, in_place)


def check_threads(collective, count):
    comms = [world.Dup() for _ in range(3)]
    done = []
    threads = [
        Thread(target=lambda comm=comm, n=n: done.append(check(collective, count + n, comm)))
        for n, comm in enumerate(comms)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == len(threads)


def read_only(values):
    pages = mmap.mmap(-1, len(values) * values.itemsize)
    pages.write(values)
    address = ctypes.c_void_p(MPI.buffer(pages).address)
    assert not preloaded.mprotect(address, len(pages), mmap.PROT_READ)
    return pages


def check_bcast():
    """Broadcast from read-only memory. The odd ranks give their buffer as MPI_BOTTOM."""
    message = array("i", range(1001))
    buffer = read_only(message) if world.rank == 0 else bytearray(4 * len(message))
    absolute = MPI.INT.Create_hindexed([len(message)], [MPI.Get_address(buffer)]).Commit()
    world.Bcast([MPI.BOTTOM, 1, absolute] if world.rank % 2 else [buffer, MPI.INT])
    assert buffer[:] == message.tobytes()


def check_reduce_scatter():
    """Scatter uneven shares, some of them empty."""
    shares = [rank % 3 * 5 for rank in range(world.size)]
    first, share = sum(shares[: world.rank]), shares[world.rank]
    right = array("i", (world.size * index for index in range(first, first + share)))
    given, result = array("i", range(sum(shares))), array("i", [0] * share)
    world.Reduce_scatter(given, result, shares)
    world.Reduce_scatter(MPI.IN_PLACE, given, shares)
    assert result == given[:share] == right


def check_errors(collective):
    """Check that an error goes to the call's communicator. The world's handler is fatal."""
    comm = world.Dup()
    comm.Set_errhandler(MPI.ERRORS_RETURN)
    root, op = (world.size, MPI.SUM) if collective.is_rooted else (0, MPI.BAND)
    try:
        CheckedCall(comm, MPI.DOUBLE, op, DATA["double"], 9, root).is_right(collective, False)
    except MPI.Exception as error:
        assert error.error_class == (MPI.ERR_ROOT if root else MPI.ERR_OP)
    else:
        assert not (collective.is_rooted or collective.reduces)


def main():
    world.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    for word in sys.argv[1:]:
        name, composition, count = word.split(":")
        collective, count = COLLECTIVES[name], int(count)
        assert preloaded.mpi_tuner_try(composition.encode(), b"", 0, 0) & 1
        check_every_root_and_form(collective, count)
        before, inner_calls.value = allocations.value, b""
        check(collective, count)
        if world.rank == 0:
            print(inner_calls.value.decode(), flush=True)
        check_every_root_and_form(collective, count)
        assert allocations.value == before, word
        check_threads(collective, count)
        check_errors(collective)
        globals().get(f"check_{name}", lambda: None)()
    assert allocations.value


try:
    main()
except BaseException:
    sys.excepthook(*sys.exc_info())
    world.Abort(1)
