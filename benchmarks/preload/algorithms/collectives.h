// Running a collective with an algorithm of our own. No MPI type appears here.
#pragma once
#include "../intercept/next.h"
#include "steps/steps.h"

// The arguments of a call. For an allgather, `count` and `type` are of the receiving side.
// For a gather or a scatter, they are of this rank's own block.
struct call {
    const void *in;
    void *out;  // also a broadcast's buffer
    int64_t count, in_count;
    handle type, in_type, op, comm;
    int root;
    int64_t root_count;  // these two are of the buffer with all blocks, and nonsense but at the root
    handle root_type;
    const void *shares;  // a reduce-scatter's counts, by rank; `count` is then their sum
    bool has_large_shares;
};

static inline int64_t shares_before(const struct call *call, int rank) {
    int64_t sum = 0;
    for (int i = 0; i < rank; i++)
        sum += call->has_large_shares ? ((int64_t *)call->shares)[i] : ((int *)call->shares)[i];
    return sum;
}

// The scheme for a communicator of this layout, or NULL. `ppn` is that of its fullest node.
typedef const struct scheme *chooser(enum pattern pattern, int64_t bytes, int nodes, int ppn);

// Collective over the world. `places` has one for each of its ranks, and must outlive the calls.
// `has_threads` says whether any of them has MPI_THREAD_MULTIPLE.
void start_own(const struct place *places, bool has_threads);
void stop_own(void);

// False, on every rank alike, if the call is left to the library. `bytes` is count times the
// datatype's size, and not 0. A reduction's operation must be built in.
bool run_own(enum pattern pattern, const struct call *call, int64_t bytes, chooser *choose,
             int *error);
