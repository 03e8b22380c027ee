"""What the ranks do in test_emulator.py. Rank 0 prints the named function's result as JSON."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import mpi4py
import numpy as np

mpi4py.rc.thread_level = "single"
from mpi4py import MPI  # noqa: E402

world = MPI.COMM_WORLD


def flight_us(messages, size):
    """From before the first send until after the last receive, on the machine's one clock."""
    for _ in range(2):  # the first round connects
        world.Barrier()
        began = time.monotonic()
        requests = [world.Isend(bytes(size), to) for at, to in messages if at == world.rank]
        sent = [began] if requests else []
        requests += [world.Irecv(bytearray(size), at) for at, to in messages if to == world.rank]
        MPI.Request.Waitall(requests)
        is_receiver = any(to == world.rank for _, to in messages)
        received = [time.monotonic()] if is_receiver else []
    return 1e6 * (max(world.allreduce(received)) - min(world.allreduce(sent)))


def flights_us(*cases):
    return [flight_us(*case) for case in cases]


def send_then_wait_for_input(size):
    for sent in (0, size):
        if world.rank == 2:
            world.Send(bytes(sent), 0)
        elif world.rank == 0:
            world.Recv(bytearray(sent), 2)
            print("waiting", flush=True)
            input()
        world.Barrier()


def crosses_intact(size, count):
    """Both ways at once, and more than a socket or the emulator's queue holds."""
    peer = 1 - world.rank
    mine, theirs = (np.random.default_rng(r).bytes(size * count) for r in (world.rank, peer))
    received = memoryview(bytearray(size * count))
    starts = range(0, size * count, size)
    requests = [world.Isend(memoryview(mine)[i : i + size], peer) for i in starts]
    requests += [world.Irecv(received[i : i + size], peer) for i in starts]
    MPI.Request.Waitall(requests)
    return world.allgather(bytes(received) == theirs)


def nodes_and_sums():
    node = world.Split_type(MPI.COMM_TYPE_SHARED).allgather(world.rank)
    sums = set()
    for _ in range(12):  # enough for MPICH to turn to its shared-memory collectives
        total = np.zeros(20_000)
        world.Allreduce(np.full(20_000, float(world.rank)), total)
        sums |= set(total)
    return world.allgather([node, sorted(sums)])


def connect_from_one_port(port, size):
    """Two pairs that MPI_Init left apart connect before either accepts. Counts the port's uses."""
    signal.alarm(30)
    for order, (sender, receiver, length) in enumerate([(0, 3, size), (1, 4, 8)]):
        if world.rank == sender:
            time.sleep(0.2 + 0.2 * order)
            os.putenv("NEXT_PORT", str(port))
            world.Send(bytes(length), receiver)
        elif world.rank == receiver:
            time.sleep(0.6)
            world.Recv(bytearray(length), sender)
    world.Barrier()
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    world.Barrier()
    return sum(fields[1].endswith(f":{port:04X}") and fields[3] == "01" for fields in sockets)


def kill_last_rank():
    world.Barrier()
    if world.rank == world.size - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    world.Barrier()


name, *arguments = json.loads(sys.argv[1])
result = globals()[name](*arguments)
if world.rank == 0:
    print(json.dumps(result))
