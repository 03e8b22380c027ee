// Makes 100 allreduces, and then ends as its argument says: finalize, abort, exit or hang.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    double sum = 0;
    MPI_Init(&argc, &argv);
    for (int i = 0; i < 100; i++)
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 5);
    if (!strcmp(argv[1], "exit")) exit(5);
    if (!strcmp(argv[1], "hang")) sleep(120);
    return MPI_Finalize();
}
