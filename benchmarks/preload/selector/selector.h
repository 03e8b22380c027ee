// What the intercepted calls ask of the selector. No MPI type appears here, since the program's MPI
// may not be the one that this was compiled for.
#pragma once
#include <stdint.h>

#include "../algorithms/collectives.h"

// Those with algorithms of our own are numbered as their patterns.
enum collective {
    ALLREDUCE = TO_ALL,
    REDUCE = TO_ROOT,
    BCAST = FROM_ROOT,
    ALLGATHER = GATHER_BLOCKS,
    REDUCE_SCATTER_BLOCK = SCATTER_BLOCKS,
    GATHER = GATHER_TO_ROOT,
    SCATTER = SCATTER_FROM_ROOT,
    IREDUCE,
    REDUCE_SCATTER,
    COLLECTIVES
};

static inline bool is_reduction(enum collective collective) {
    return collective == ALLREDUCE || collective == REDUCE || collective == IREDUCE ||
           collective == REDUCE_SCATTER_BLOCK || collective == REDUCE_SCATTER;
}

struct rule;

// Whether any rule is for this collective. Most calls get no further.
extern bool selector_watches[COLLECTIVES];

// Returns whether an algorithm of ours or a composition has made the call. If not, `rule` may name
// settings for MPICH to make it under. Every rank of the communicator gets the same answer.
bool selector_run(enum collective collective, struct call *call, const struct rule **rule,
                  int *error);
void selector_apply(const struct rule *rule);
void selector_restore(const struct rule *rule);

bool selector_try(const char *name, const char *modes, int radix, int chunk_bytes);
