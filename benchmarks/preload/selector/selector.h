// What the intercepted calls ask of the selector. No MPI type appears here, since the program's MPI
// may not be the one that this was compiled for.
#pragma once
#include <stdint.h>

// Wide enough for MPICH's integer handles and for other libraries' pointers.
typedef uintptr_t handle;

enum collective { BCAST, ALLREDUCE, REDUCE, IREDUCE, COLLECTIVES };
struct rule;

void selector_before_init(void);
void selector_after_init(void);
void selector_stop(void);

// NULL lets the call pass through. Every rank of the communicator gets the same answer.
const struct rule *selector_find(enum collective collective, int64_t count, handle type, handle op,
                                 handle comm);
void selector_apply(const struct rule *rule);
void selector_restore(const struct rule *rule);

// The definition that the program would have used without this library, or NULL.
void *find_next_symbol(const char *name);
