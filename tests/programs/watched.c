// Preloaded under the worker: each rank says, in a file in WATCH_FOLDER, which library calls bcast.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int MPI_Bcast_c(void *buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm) {
    static Dl_info caller;
    if (!caller.dli_fname) {
        int rank;
        char path[4096];
        MPI_Comm_rank(comm, &rank);
        dladdr(__builtin_return_address(0), &caller);
        snprintf(path, sizeof path, "%s/caller-%d", getenv("WATCH_FOLDER"), rank);
        FILE *note = fopen(path, "w");
        fputs(caller.dli_fname, note);
        fclose(note);
    }
    return PMPI_Bcast_c(buffer, count, type, root, comm);
}
