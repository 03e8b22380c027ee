#include "peers.h"

#include "unlinked_mpi.h"  // for the kinds of topology

// Calls the program's MPI with arguments of these types.
#define ASK(name, ...)                                                            \
    ({                                                                            \
        static void *cache;                                                       \
        (int (*)(__VA_ARGS__))find_once(&cache, find_next_symbol, "PMPI_" #name); \
    })

int local_ranks(handle comm) {
    int ranks;
    return ASK(Comm_size, handle, int *)(comm, &ranks) ? 0 : ranks;
}

int remote_ranks(handle comm) {
    int is_inter, ranks;
    if (ASK(Comm_test_inter, handle, int *)(comm, &is_inter)) return 0;
    if (!is_inter) return local_ranks(comm);
    return ASK(Comm_remote_size, handle, int *)(comm, &ranks) ? 0 : ranks;
}

static int neighbours(handle comm, bool is_out) {
    int kind, rank, in = 0, out = 0, is_weighted;
    if (ASK(Topo_test, handle, int *)(comm, &kind)) return 0;
    if (kind == MPI_CART) {
        ASK(Cartdim_get, handle, int *)(comm, &in);
        return 2 * in;
    }
    if (kind == MPI_GRAPH) {
        ASK(Comm_rank, handle, int *)(comm, &rank);
        ASK(Graph_neighbors_count, handle, int, int *)(comm, rank, &in);
        return in;
    }
    if (kind == MPI_DIST_GRAPH)
        ASK(Dist_graph_neighbors_count, handle, int *, int *, int *)(comm, &in, &out, &is_weighted);
    return is_out ? out : in;
}

int in_neighbours(handle comm) { return neighbours(comm, false); }

int out_neighbours(handle comm) { return neighbours(comm, true); }
