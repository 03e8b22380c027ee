// Naming a communicator's members without a message, so that each of them finds the same name.
#pragma once
#include <stdint.h>

#include "../intercept/unlinked_mpi.h"

// A group is the number of ranks, below a hash of their ranks in the world. It is 0 between two
// groups, or with ranks of another job.
enum { RANK_BITS = 24 };
static inline int ranks_in(uint64_t group) { return group & ((1 << RANK_BITS) - 1); }

void start_groups(void);
uint64_t group_of(MPI_Comm comm);
