"""Makes calls that the recorder only times, and checks their results. Needs two ranks."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, peer = world.rank, 1 - world.rank
own, got = np.full(3, rank + 1.0), np.zeros(3)

world.Sendrecv(own, peer, 5, got, peer, 5)
assert (got == peer + 1).all()
world.Sendrecv_replace(got, peer, 6, peer, 6)
assert (got == own).all()
sending = world.isend({"from": rank}, peer)
assert world.recv(source=peer) == {"from": peer}
sending.wait()

ring = world.Create_dist_graph_adjacent([peer], [peer])
assert ring.neighbor_allgather(rank) == [peer]
assert world.Create_cart([2]).Sub([False]).size == 1

window = MPI.Win.Allocate(own.nbytes, own.itemsize, comm=world.Dup())
window.Fence()
window.Put(own, peer)
window.Fence()
window.Get_accumulate(own, got, peer)
window.Fence()
assert (got == own).all()
window.Free()

file = MPI.File.Open(world, "data", MPI.MODE_CREATE | MPI.MODE_RDWR)
file.Write_at_all(rank * own.nbytes, own)
file.Sync()
world.Barrier()
file.Read_at(peer * own.nbytes, got)
file.Close()
assert (got == peer + 1).all()
