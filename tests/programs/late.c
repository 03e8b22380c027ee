// Collectives with a known cause for their time. The argument names it. Needs three ranks.
#include <mpi.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 15, PAUSE_US = 60000 };

static void add_slowly(void *in, void *out, int *count, MPI_Datatype *type) {
    (void)in, (void)out, (void)count, (void)type;
    usleep(PAUSE_US);
}

int main(int argc, char **argv) {
    int rank, data = 0;
    MPI_Op slow;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Op_create(add_slowly, 1, &slow);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int step = 0; step < STEPS; step++) {
        if (!strcmp(argv[1], "late_in_turns")) {
            if (rank == step % 3) usleep(PAUSE_US);
            MPI_Allreduce(MPI_IN_PLACE, &data, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        } else if (!strcmp(argv[1], "late_root")) {
            if (rank == 0) usleep(PAUSE_US);
            MPI_Ibcast(&data, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else if (!strcmp(argv[1], "slow_collective")) {
            MPI_Allreduce(MPI_IN_PLACE, &data, 1, MPI_INT, slow, MPI_COMM_WORLD);
        } else if (rank == 0) {
            usleep(PAUSE_US);
            for (int to = 1; to < 3; to++) MPI_Send(&data, 1, MPI_INT, to, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&data, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    return MPI_Finalize();
}
