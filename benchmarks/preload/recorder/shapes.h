// How many ranks and nodes a communicator has, found without a message.
#pragma once
#include "../intercept/unlinked_mpi.h"

struct shape {
    int ranks, nodes;  // both 0 between two groups, or with ranks of another job
};

void learn_nodes(void);  // collective over the world
struct shape shape_of(MPI_Comm comm);
