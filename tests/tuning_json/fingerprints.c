// Shows which algorithm a reduction ran. Floating-point sums round differently in each order, so
// a digest of the results is a fingerprint of the order.
//
// Usage: fingerprints single|multiple SCRIPT. Each line of the script is one call:
//   COLLECTIVE COMMUNICATOR OPERATION BYTES SETTINGS [CVAR VALUE]...
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_BYTES = 16384, MAX_SETTINGS = 16, ELEMENTS_TO_DIGEST = 64 };

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++)
        if (*type == MPI_DOUBLE) ((double *)inout)[i] += ((double *)in)[i];
        else ((float *)inout)[i] += ((float *)in)[i];
}

static int exchange_cvar(const char *name, int value) {
    int index, count, before;
    MPI_T_cvar_handle handle;
    if (MPI_T_cvar_get_index(name, &index)) MPI_Abort(MPI_COMM_WORLD, 3);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    MPI_T_cvar_read(handle, &before);
    MPI_T_cvar_write(handle, &value);
    MPI_T_cvar_handle_free(&handle);
    return before;
}

static uint32_t fingerprint(const char *collective, MPI_Comm comm, MPI_Op op, int bytes) {
    static union {
        float floats[MAX_BYTES / sizeof(float)];
        double doubles[MAX_BYTES / sizeof(double)];
    } input, result;
    void *data = &input, *sums = &result;
    MPI_Datatype type = bytes % 8 ? MPI_FLOAT : MPI_DOUBLE;  // as wide as the tuner's elements
    int rank, count = bytes / (bytes % 8 ? 4 : 8);
    MPI_Comm_rank(comm, &rank);
    srand(rank + 1);
    uint32_t digest = 0;
    for (int digested = 0; digested < ELEMENTS_TO_DIGEST; digested += count) {
        for (int i = 0; i < count; i++) {
            double value = rand() / 1000000007.0 - 1;
            if (type == MPI_DOUBLE) input.doubles[i] = value;
            else input.floats[i] = value;
        }
        MPI_Request request = MPI_REQUEST_NULL;
        if (!strcmp(collective, "allreduce")) MPI_Allreduce(data, sums, count, type, op, comm);
        if (!strcmp(collective, "reduce")) MPI_Reduce(data, sums, count, type, op, 0, comm);
        if (!strcmp(collective, "bcast")) MPI_Bcast(sums, count, type, 0, comm);
        if (!strcmp(collective, "ireduce"))
            MPI_Ireduce(data, sums, count, type, op, 0, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < bytes; i++)
            digest = digest * 31 + ((unsigned char *)sums)[i];
    }
    return digest;
}

int main(int argc, char **argv) {
    int level, rank, size;
    MPI_Init_thread(&argc, &argv, argv[1][0] == 'm' ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &level);
    MPI_T_init_thread(level, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    // The world; its even ranks; all but its last two; all of it, even ranks first; one rank.
    MPI_Comm comms[] = {MPI_COMM_WORLD, 0, 0, 0, MPI_COMM_SELF};
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2 ? MPI_UNDEFINED : 0, rank, &comms[1]);
    MPI_Comm_split(MPI_COMM_WORLD, rank < size - 2 ? 0 : MPI_UNDEFINED, rank, &comms[2]);
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank % 2, &comms[3]);
    MPI_Op ops[] = {MPI_SUM, 0, 0};
    MPI_Op_create(add, 1, &ops[1]);
    MPI_Op_create(add, 0, &ops[2]);

    FILE *script = fopen(argv[2], "r");
    char collective[32], names[MAX_SETTINGS][128];
    int comm, op, bytes, settings, values[MAX_SETTINGS];
    while (fscanf(script, "%31s %d %d %d %d", collective, &comm, &op, &bytes, &settings) == 5) {
        alarm(30); // Hydra can overlook a rank that aborts, and the others would wait for it.
        for (int i = 0; i < settings; i++) {
            if (fscanf(script, "%127s %d", names[i], &values[i]) != 2) return 2;
            values[i] = exchange_cvar(names[i], values[i]);
        }
        if (comms[comm] != MPI_COMM_NULL) {
            uint32_t digest = fingerprint(collective, comms[comm], ops[op], bytes);
            if (rank == 0) printf("fingerprint %08x\n", digest);
        }
        for (int i = 0; i < settings; i++) exchange_cvar(names[i], values[i]);
    }
    for (int i = 1; i < 4; i++)
        if (comms[i] != MPI_COMM_NULL) MPI_Comm_free(&comms[i]);
    MPI_Op_free(&ops[1]);
    MPI_Op_free(&ops[2]);
    MPI_T_finalize();
    MPI_Finalize();
}
