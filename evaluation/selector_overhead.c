// Times calls that the preloaded selector lets through. With -DEMPTY_ALLREDUCE this file is instead
// the library that those calls end in, so that all of the time is the selector's.
// Needs two ranks, and a table with rules from 64 bytes up.
#include <mpi.h>
#include <stdio.h>

enum { CALLS = 200000, ROUNDS = 25, WITHOUT_A_RULE = 1, IN_A_RULE = 16 };

#ifdef EMPTY_ALLREDUCE

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
    (void)in, (void)out, (void)count, (void)type, (void)op, (void)comm;
    return MPI_SUCCESS;
}

#else

static void report(const char *name, int count, MPI_Op op, MPI_Comm comm) {
    static int data[IN_A_RULE];
    double best_ns = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start_s = MPI_Wtime();
        for (int i = 0; i < CALLS; i++) MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, op, comm);
        double ns = (MPI_Wtime() - start_s) * 1e9 / CALLS;
        if (round == 0 || ns < best_ns) best_ns = ns;
    }
    printf("{\"call\": \"%s\", \"added_ns\": %.1f}\n", name, best_ns);
}

static void keep(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)left, (void)right, (void)count, (void)type;
}

int main(void) {
    MPI_Init(NULL, NULL);
    int rank;
    MPI_Comm alone, copy;
    MPI_Op user_op;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank, 0, &alone);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Op_create(keep, 0, &user_op);
    if (rank == 0) {
        report("user operation", IN_A_RULE, user_op, MPI_COMM_WORLD);
        report("untuned communicator", IN_A_RULE, MPI_SUM, alone);
        report("size without a rule", WITHOUT_A_RULE, MPI_SUM, MPI_COMM_WORLD);
        report("the same on a copy", WITHOUT_A_RULE, MPI_SUM, copy);
        report("a switched call", IN_A_RULE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Comm_free(&alone);
    MPI_Comm_free(&copy);
    return MPI_Finalize();
}

#endif
