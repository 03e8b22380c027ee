// Times calls that the preloaded selector lets through, against the same calls by their PMPI names.
// The calls are on one rank and send nothing, so that the selector's part stands out.
// Needs two ranks, and a table with rules for sizes from 64 bytes up.
#include <mpi.h>
#include <stdio.h>

enum { CALLS = 200000, ROUNDS = 25, SMALL = 1, IN_A_RULE = 16 };

typedef int allreduce_function(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm);

static double time_ns(allreduce_function *allreduce, int count, MPI_Op op, MPI_Comm comm) {
    static int data[IN_A_RULE];
    double start_s = MPI_Wtime();
    for (int i = 0; i < CALLS; i++) allreduce(MPI_IN_PLACE, data, count, MPI_INT, op, comm);
    return (MPI_Wtime() - start_s) * 1e9 / CALLS;
}

static void compare(const char *name, int count, MPI_Op op, MPI_Comm comm) {
    allreduce_function *const functions[] = {PMPI_Allreduce, MPI_Allreduce};
    double best_ns[2];
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < 2; i++) {
            double ns = time_ns(functions[i], count, op, comm);
            if (round == 0 || ns < best_ns[i]) best_ns[i] = ns;
        }
    printf("{\"call\": \"%s\", \"direct_ns\": %.1f, \"added_ns\": %.1f}\n", name, best_ns[0],
           best_ns[1] - best_ns[0]);
}

static void keep(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)left, (void)right, (void)count, (void)type;
}

int main(void) {
    MPI_Init(NULL, NULL);
    int rank;
    MPI_Comm alone;
    MPI_Op user_op;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank, 0, &alone);
    MPI_Op_create(keep, 0, &user_op);
    if (rank == 0) {
        compare("user operation", IN_A_RULE, user_op, alone);
        compare("size without a rule", SMALL, MPI_SUM, alone);
        compare("untuned communicator", IN_A_RULE, MPI_SUM, alone);
    }
    MPI_Comm_free(&alone);
    return MPI_Finalize();
}
