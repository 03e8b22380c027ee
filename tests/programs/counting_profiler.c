// A PMPI profiler. It links to no MPI, since the launcher loads it too.
#include <stdio.h>

__attribute__((weak)) int PMPI_Init(int *, char ***), PMPI_Finalize(void),
    PMPI_Allreduce(void *, void *, int, void *, void *, void *);

static int calls;

int MPI_Init(int *argc, char ***argv) { return PMPI_Init(argc, argv); }

int MPI_Allreduce(void *in, void *out, int count, void *type, void *op, void *comm) {
    calls++;
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Finalize(void) {
    dprintf(1, "profiled %d\n", calls);
    return PMPI_Finalize();
}
