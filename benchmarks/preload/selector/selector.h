// What the intercepted calls ask of the selector. No MPI type appears here, since the program's MPI
// may not be the one that this was compiled for.
#pragma once
#include <stdint.h>

#include "../intercept/next.h"

enum collective { BCAST, ALLREDUCE, REDUCE, IREDUCE, COLLECTIVES };
struct rule;

// NULL lets the call pass through. Every rank of the communicator gets the same answer.
const struct rule *selector_find(enum collective collective, int64_t count, handle type, handle op,
                                 handle comm);
void selector_apply(const struct rule *rule);
void selector_restore(const struct rule *rule);
