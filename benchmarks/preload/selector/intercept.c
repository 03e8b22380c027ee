// The MPI functions that the selector stands in front of. It takes both names of each, since Open
// MPI's Fortran bindings and all profilers call the PMPI name, and every rank must choose alike.
#include "../intercept/entry_points.h"
#include "selector.h"

// Set while a call that the selector has seen is passed on, in case it comes back by its other name.
static __thread __attribute__((tls_model("initial-exec"))) bool is_passing_on;

// A non-blocking call builds its whole schedule before it returns, so it is restored like the rest.
#define SELECT(next, collective, ...)                                             \
    if (!selector_watches[collective] || is_passing_on) return next;              \
    struct call call = {.comm = comm, __VA_ARGS__};                               \
    const struct rule *rule = NULL;                                               \
    int error;                                                                    \
    if (selector_run(collective, &call, &rule, &error)) return error;             \
    if (rule) selector_apply(rule);                                               \
    is_passing_on = true;                                                         \
    error = next;                                                                 \
    is_passing_on = false;                                                        \
    if (rule) selector_restore(rule);                                             \
    return error

static inline bool is_profiled(const char *name, int *cache) {
    enum { UNKNOWN, NO, YES };
    if (__atomic_load_n(cache, __ATOMIC_RELAXED) == UNKNOWN)
        __atomic_store_n(cache, has_profiler_behind(name) ? YES : NO, __ATOMIC_RELAXED);
    return __atomic_load_n(cache, __ATOMIC_RELAXED) == YES;
}

// A profiler behind us sees the call first, and hands it back by the PMPI name.
#define SELECT_UNLESS_PROFILED(next, ...)           \
    static int cache;                               \
    if (is_profiled(__func__, &cache)) return next; \
    SELECT(next, __VA_ARGS__)

#define BOTH_NAMES(DEFINE, name, SIGNATURE, ...)                       \
    DEFINE(MPI_##name, SIGNATURE, SELECT_UNLESS_PROFILED, __VA_ARGS__) \
    DEFINE(PMPI_##name, SIGNATURE, SELECT, __VA_ARGS__)

#define REDUCTION .in = in, .out = out, .count = count, .type = type, .op = op
#define BLOCKS(own_count, own_type, all_count, all_type)                       \
    .in = in, .out = out, .root = root, .count = own_count, .type = own_type, \
    .root_count = all_count, .root_type = all_type

BOTH_NAMES(INTERCEPT, Bcast, BCAST, BCAST, .out = buffer, .count = count, .type = type, .root = root)
BOTH_NAMES(INTERCEPT, Allreduce, ALLREDUCE, ALLREDUCE, REDUCTION)
BOTH_NAMES(INTERCEPT, Reduce, REDUCE, REDUCE, REDUCTION, .root = root)
BOTH_NAMES(INTERCEPT, Reduce_scatter_block, ALLREDUCE, REDUCE_SCATTER_BLOCK, REDUCTION)
BOTH_NAMES(INTERCEPT, Reduce_scatter, REDUCE_SCATTER, REDUCE_SCATTER, .in = in, .out = out, .op = op,
           .type = type, .shares = counts, .has_large_shares = sizeof *counts > sizeof(int))
BOTH_NAMES(INTERCEPT, Allgather, ALLGATHER, ALLGATHER, .in = in, .in_count = in_count,
           .in_type = in_type, .out = out, .count = count, .type = type)
BOTH_NAMES(INTERCEPT, Gather, GATHER, GATHER, BLOCKS(in_count, in_type, count, type))
BOTH_NAMES(INTERCEPT, Scatter, GATHER, SCATTER, BLOCKS(count, type, in_count, in_type))
BOTH_NAMES(INTERCEPT_NONBLOCKING, Ireduce, REDUCE, IREDUCE, .count = count, .type = type, .op = op)

// For the tuner's timings, under a table that allows trials: every rank names the scheme or composition
// that all later calls take, where it suits them. An empty name ends that. Returns whether one is on.
EXPORT bool mpi_tuner_try(const char *name, const char *modes, int radix, int chunk_bytes) {
    return selector_try(name, modes, radix, chunk_bytes);
}
