// Preloaded to spoil rank 1's allreduce of 8 booleans. $FAULT says how: "wrong", "crash" or "hang"
// if the tuning file names the ring, a crash that comes "once", a crash "later" in the next call,
// a crash only in a "hurry" (with no verdict sent since the last call), or a wrong result even
// "untuned".
#include <fcntl.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool file_names_the_ring(void) {
    static char text[1 << 20];
    FILE *file = fopen(getenv("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE"), "r");
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return strstr(text, "MPIR_Allreduce_intra_ring");
}

static bool fault_is(const char *name) { return !strcmp(getenv("FAULT"), name); }

static bool is_doomed, has_reported;

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    has_reported = true;
    return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Send_c(const void *data, MPI_Count count, MPI_Datatype type, int to, int tag,
               MPI_Comm comm) {
    has_reported = true;
    return PMPI_Send_c(data, count, type, to, tag, comm);
}

int MPI_Allreduce_c(const void *in, void *out, MPI_Count count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm) {
    int rank, status = PMPI_Allreduce_c(in, out, count, type, op, comm);
    MPI_Comm_rank(comm, &rank);
    if (is_doomed) abort();
    bool is_hurried = !has_reported;
    has_reported = false;
    if (rank != 1 || type != MPI_C_BOOL || count != 8) return status;
    if (!fault_is("untuned") && !file_names_the_ring()) return status;
    if (fault_is("once") && open(getenv("FAULT_MARK"), O_CREAT | O_EXCL, 0600) >= 0) abort();
    if (fault_is("crash")) abort();
    if (fault_is("hang")) sleep(600);
    if (fault_is("hurry") && is_hurried) abort();
    is_doomed = fault_is("later");
    if (fault_is("wrong") || fault_is("untuned")) ((bool *)out)[7] ^= 1;
    return status;
}
