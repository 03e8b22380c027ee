// Times calls on one rank, where they do next to nothing. The argument is a thread level.
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { CALLS = 2000, ROUNDS = 200 };
static int data;

static void allreduce(MPI_Comm comm) {
    MPI_Allreduce(MPI_IN_PLACE, &data, 1, MPI_INT, MPI_SUM, comm);
}

static void barrier(MPI_Comm comm) { MPI_Barrier(comm); }

static void iallreduce(MPI_Comm comm) {
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &data, 1, MPI_INT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void send(MPI_Comm comm) { MPI_Send(&data, 1, MPI_INT, MPI_PROC_NULL, 0, comm); }

static void report(const char *name, void (*call)(MPI_Comm), MPI_Comm comm) {
    double best_ns = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start_s = MPI_Wtime();
        for (int i = 0; i < CALLS; i++) call(comm);
        double ns = (MPI_Wtime() - start_s) * 1e9 / CALLS;
        if (round == 0 || ns < best_ns) best_ns = ns;
    }
    printf("%.1f %s\n", best_ns, name);
}

int main(int argc, char **argv) {
    int level = argc > 1 && !strcmp(argv[1], "multiple") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    report("allreduce", allreduce, copy);
    report("barrier", barrier, copy);
    report("iallreduce and wait", iallreduce, copy);
    report("send", send, copy);
    MPI_Comm_free(&copy);
    return MPI_Finalize();
}
