// The MPI functions that the selector stands in front of.
#include "../intercept/entry_points.h"
#include "selector.h"

// A non-blocking call builds its whole schedule before it returns, so it is restored like the rest.
#define SELECT(call, collective, op)                                            \
    const struct rule *rule = selector_find(collective, count, type, op, comm); \
    if (!rule) return call;                                                     \
    selector_apply(rule);                                                       \
    int error = call;                                                           \
    selector_restore(rule);                                                     \
    return error

INTERCEPT(MPI_Bcast, BCAST, SELECT, BCAST, 0)
INTERCEPT(MPI_Allreduce, ALLREDUCE, SELECT, ALLREDUCE, op)
INTERCEPT(MPI_Reduce, REDUCE, SELECT, REDUCE, op)
INTERCEPT_NONBLOCKING(MPI_Ireduce, REDUCE, SELECT, IREDUCE, op)
