// Preloaded to give allreduce faults that depend on the forced algorithm, for the tuner to find:
// ring returns a wrong sum, recexch hangs, and recursive_multiplying crashes.
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

// The positions in MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM, which 4.3 and 5.0 share.
enum { RECURSIVE_MULTIPLYING = 4, RECEXCH = 7, RING = 8 };

static int forced_algorithm(void) {
    int index, count, value;
    MPI_T_cvar_handle handle;
    MPI_T_cvar_get_index("MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM", &index);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    MPI_T_cvar_read(handle, &value);
    MPI_T_cvar_handle_free(&handle);
    return value;
}

int MPI_Allreduce_c(const void *in, void *out, MPI_Count count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm) {
    int rank, algorithm = forced_algorithm();
    MPI_Comm_rank(comm, &rank);
    if (rank == 1 && algorithm == RECURSIVE_MULTIPLYING) abort();
    if (rank == 1 && algorithm == RECEXCH) sleep(600);
    int status = PMPI_Allreduce_c(in, out, count, type, op, comm);
    if (rank == 1 && algorithm == RING) ((int *)out)[count - 1]++;
    return status;
}
