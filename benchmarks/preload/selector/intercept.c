// The MPI functions that the selector stands in front of.
#include "../intercept/entry_points.h"
#include "selector.h"

// A non-blocking call builds its whole schedule before it returns, so it is restored like the rest.
#define SELECT(next, collective, ...)                                               \
    if (!selector_watches[collective]) return next;                                 \
    struct call call = {.count = count, .type = type, .comm = comm, __VA_ARGS__};   \
    const struct rule *rule = NULL;                                                 \
    int error;                                                                      \
    if (selector_run(collective, &call, &rule, &error)) return error;               \
    if (!rule) return next;                                                         \
    selector_apply(rule);                                                           \
    error = next;                                                                   \
    selector_restore(rule);                                                         \
    return error

#define REDUCTION .in = in, .out = out, .op = op

INTERCEPT(MPI_Bcast, BCAST, SELECT, BCAST, .out = buffer, .root = root)
INTERCEPT(MPI_Allreduce, ALLREDUCE, SELECT, ALLREDUCE, REDUCTION)
INTERCEPT(MPI_Reduce, REDUCE, SELECT, REDUCE, REDUCTION, .root = root)
INTERCEPT(MPI_Reduce_scatter_block, ALLREDUCE, SELECT, REDUCE_SCATTER_BLOCK, REDUCTION)
INTERCEPT(MPI_Allgather, ALLGATHER, SELECT, ALLGATHER, .in = in, .in_count = in_count,
          .in_type = in_type, .out = out)
INTERCEPT_NONBLOCKING(MPI_Ireduce, REDUCE, SELECT, IREDUCE, .op = op)

// For the tuner's timings, under a table that allows trials: every rank names the scheme that all
// later calls take, where it suits them. Null modes end that. False if the selector is off.
EXPORT bool mpi_tuner_try(const char *modes, int radix, int chunk_bytes) {
    return selector_try(modes, radix, chunk_bytes);
}
