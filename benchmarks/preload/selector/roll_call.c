// The answer goes up and down a binomial tree, so a rank asks the launcher only about a few others.
#include "roll_call.h"

#include "../intercept/unlinked_mpi.h"

// The program cannot see these messages: both ends are still in MPI_Init.
static void tell(int rank, int answer) {
    NEXT(PMPI_Send)(&answer, 1, MPI_INT, rank, 0, MPI_COMM_WORLD);
}

static int hear(int rank) {
    int answer;
    NEXT(PMPI_Recv)(&answer, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return answer;
}

bool have_all_signed_in(void) {
    int rank, ranks, children[32], child_count = 0;
    NEXT(PMPI_Comm_rank)(MPI_COMM_WORLD, &rank);
    NEXT(PMPI_Comm_size)(MPI_COMM_WORLD, &ranks);
    bool all = true;
    for (int step = 1; !(rank & step) && rank + step < ranks; step *= 2) {
        if (has_signed_in(rank + step)) children[child_count++] = rank + step;
        else all = false;
    }
    for (int i = 0; i < child_count; i++) all &= hear(children[i]);
    int parent = rank & (rank - 1);
    if (rank && has_signed_in(parent)) {
        tell(parent, all);
        all = hear(parent);
    } else if (rank) {
        all = false;
    }
    while (child_count) tell(children[--child_count], all);
    return all;
}
