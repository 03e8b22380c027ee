// Preloaded under the worker: each rank notes, in a file in WATCH_FOLDER, the world ranks of the
// communicator of each allreduce.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int MPI_Allreduce_c(const void *send, void *receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm) {
    int rank, size;
    char path[4096];
    MPI_Group group, world;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Comm_group(comm, &group);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    snprintf(path, sizeof path, "%s/members-%d", getenv("WATCH_FOLDER"), rank);
    FILE *note = fopen(path, "a");
    for (int member = 0; member < size; member++) {
        MPI_Group_translate_ranks(group, 1, &member, world, &rank);
        fprintf(note, "%d%c", rank, member + 1 < size ? ' ' : '\n');
    }
    fclose(note);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return PMPI_Allreduce_c(send, receive, count, type, op, comm);
}
