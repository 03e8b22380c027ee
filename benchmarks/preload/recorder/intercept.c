// The MPI functions that the recorder stands in front of, and the size of each: one rank's block.
#include "../intercept/entry_points.h"
#include "output.h"
#include "recorder.h"

#define RECORD(call, name, bytes, request)          \
    if (!begin_call()) return call;                 \
    int error = call;                               \
    if (error) end_failed_call();                   \
    else end_call(#name, bytes, comm, request);     \
    return error

// Fortran's mpi_f08 makes some calls by their PMPI names, and so does a profiler ahead of us.
#define COLLECTIVE(Name, name, SIGNATURE, bytes)                                     \
    INTERCEPT(MPI_##Name, SIGNATURE, RECORD, name, bytes, NULL)                      \
    INTERCEPT(PMPI_##Name, SIGNATURE, RECORD, name, bytes, NULL)                     \
    INTERCEPT_NONBLOCKING(MPI_I##name, SIGNATURE, RECORD, i##name, bytes, request)   \
    INTERCEPT_NONBLOCKING(PMPI_I##name, SIGNATURE, RECORD, i##name, bytes, request)

// Between two groups, some ranks' counts and types mean nothing and may not be looked at.
#define BLOCK(count, type) (ranks_of(comm) ? bytes_of(count, type) : 0)
#define MEAN(term_i, factor)                              \
    ({                                                    \
        int64_t ranks = ranks_of(comm), total = 0;        \
        for (int i = 0; i < ranks; i++) total += term_i;  \
        total ? (total * factor + ranks - 1) / ranks : 0; \
    })
#define MEAN_BLOCK(counts, type) MEAN(counts[i], bytes_of(1, type))

// Where the size differs between ranks, each would otherwise add a row of its own.
static int64_t roughly(int64_t bytes) {
    return bytes > 1 ? INT64_C(2) << (63 - __builtin_clzll(bytes - 1)) : bytes;
}

COLLECTIVE(Bcast, bcast, BCAST, BLOCK(count, type))
COLLECTIVE(Allreduce, allreduce, ALLREDUCE, BLOCK(count, type))
COLLECTIVE(Reduce, reduce, REDUCE, BLOCK(count, type))
COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, ALLREDUCE, BLOCK(count, type))
COLLECTIVE(Reduce_scatter, reduce_scatter, REDUCE_SCATTER, MEAN_BLOCK(counts, type))
COLLECTIVE(Scan, scan, ALLREDUCE, BLOCK(count, type))
COLLECTIVE(Exscan, exscan, ALLREDUCE, BLOCK(count, type))
COLLECTIVE(Allgather, allgather, ALLGATHER, BLOCK(count, type))
COLLECTIVE(Allgatherv, allgatherv, ALLGATHERV, MEAN_BLOCK(counts, type))
COLLECTIVE(Alltoall, alltoall, ALLGATHER, BLOCK(count, type))
COLLECTIVE(Alltoallv, alltoallv, ALLTOALLV, roughly(MEAN_BLOCK(counts, type)))
COLLECTIVE(Alltoallw, alltoallw, ALLTOALLW, roughly(MEAN(bytes_of(counts[i], type_at(types, i)), 1)))
COLLECTIVE(Gather, gather, GATHER, is_in_place(in) ? BLOCK(count, type) : BLOCK(in_count, in_type))
COLLECTIVE(Scatter, scatter, GATHER,
           is_in_place(out) ? BLOCK(in_count, in_type) : BLOCK(count, type))
COLLECTIVE(Gatherv, gatherv, GATHERV,
           roughly(is_in_place(in) ? BLOCK(counts[root], type) : BLOCK(in_count, in_type)))
COLLECTIVE(Scatterv, scatterv, SCATTERV,
           roughly(is_in_place(out) ? BLOCK(in_counts[root], in_type) : BLOCK(count, type)))
COLLECTIVE(Neighbor_allgather, neighbor_allgather, ALLGATHER, BLOCK(count, type))
COLLECTIVE(Neighbor_allgatherv, neighbor_allgatherv, NEIGHBOR_ALLGATHERV, 0)
COLLECTIVE(Neighbor_alltoall, neighbor_alltoall, ALLGATHER, BLOCK(count, type))
COLLECTIVE(Neighbor_alltoallv, neighbor_alltoallv, NEIGHBOR_ALLTOALLV, 0)
COLLECTIVE(Neighbor_alltoallw, neighbor_alltoallw, NEIGHBOR_ALLTOALLW, 0)

#define BOTH_NAMES(name, ...) ONE_FORM(MPI_##name, __VA_ARGS__) ONE_FORM(PMPI_##name, __VA_ARGS__)

BOTH_NAMES(Barrier, (handle comm), (comm), RECORD, barrier, 0, NULL)
BOTH_NAMES(Ibarrier, (handle comm, void *request), (comm, request), RECORD, ibarrier, 0, request)

#define END_FIRST(call, how) \
    end_output(how);         \
    return call

BOTH_NAMES(Abort, (handle comm, int code), (comm, code), END_FIRST, CUT_SHORT)

#define WAIT(call, count)                                  \
    struct waiting *waiting = begin_wait(count, requests); \
    if (!waiting && !begin_other()) return call;           \
    int error = call;                                      \
    if (waiting) end_wait(waiting, requests);              \
    else end_other();                                      \
    return error

BOTH_NAMES(Wait, (void *requests, void *status), (requests, status), WAIT, 1)
BOTH_NAMES(Test, (void *requests, int *flag, void *status), (requests, flag, status), WAIT, 1)
BOTH_NAMES(Waitall, (int count, void *requests, void *statuses), (count, requests, statuses), WAIT,
           count)
BOTH_NAMES(Testall, (int count, void *requests, int *flag, void *statuses),
           (count, requests, flag, statuses), WAIT, count)
BOTH_NAMES(Waitany, (int count, void *requests, int *index, void *status),
           (count, requests, index, status), WAIT, count)
BOTH_NAMES(Testany, (int count, void *requests, int *index, int *flag, void *status),
           (count, requests, index, flag, status), WAIT, count)
BOTH_NAMES(Waitsome, (int count, void *requests, int *done, int *indices, void *statuses),
           (count, requests, done, indices, statuses), WAIT, count)
BOTH_NAMES(Testsome, (int count, void *requests, int *done, int *indices, void *statuses),
           (count, requests, done, indices, statuses), WAIT, count)
