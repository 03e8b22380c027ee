// Sums ones, and fails on a wrong sum.
//
//     sums                    on the world
//     sums pmpi               the same by the PMPI names, as Open MPI's Fortran bindings call
//     sums CALLS DOUBLES      on each of three communicators, which are split off and freed in turn
#include <mpi.h>
#include <stdlib.h>

static void sum(typeof(&MPI_Allreduce) allreduce, int calls, int count, MPI_Comm comm) {
    static double ones[1 << 17], sums[1 << 17];
    int ranks;
    MPI_Comm_size(comm, &ranks);
    for (int i = 0; i < count; i++) ones[i] = 1;
    while (calls--) {
        sums[count - 1] = 0;
        allreduce(ones, sums, count, MPI_DOUBLE, MPI_SUM, comm);
        if (sums[count - 1] != ranks) MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv) {
    (argc == 2 ? PMPI_Init : MPI_Init)(NULL, NULL);
    if (argc < 3) sum(argc == 2 ? PMPI_Allreduce : MPI_Allreduce, 5, 100, MPI_COMM_WORLD);
    for (int round = 0; round < 3 && argc == 3; round++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm);
        sum(MPI_Allreduce, atoi(argv[1]), atoi(argv[2]), comm);
        MPI_Comm_free(&comm);
    }
    return (argc == 2 ? PMPI_Finalize : MPI_Finalize)();
}
