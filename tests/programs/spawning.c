// spawning PARENTS CHILDREN SECONDS: the first PARENTS ranks spawn a world of CHILDREN ranks.
// Both worlds then broadcast and reduce on their own, and merged in either order.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void give_up(int signal) {
    (void)signal;
    _exit(write(STDOUT_FILENO, "hang\n", 5));
}

static void expect(int got, int right) {
    if (got == right) return;
    fprintf(stderr, "wrong: %d in place of %d\n", got, right);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void use(MPI_Comm comm) {
    int rank, ranks;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    for (int root = 0; root < ranks; root++) {
        int value = rank == root ? 100 + root : -1, sum;
        MPI_Bcast(&value, 1, MPI_INT, root, comm);
        expect(value, 100 + root);
        value = rank + root;
        MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
        expect(sum, ranks * (ranks - 1) / 2 + ranks * root);
    }
}

int main(int argc, char **argv) {
    signal(SIGALRM, give_up);
    alarm(atoi(argv[3]));
    MPI_Init(&argc, &argv);
    int rank;
    MPI_Comm parent, spawners, between, merged;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&parent);
    int is_child = parent != MPI_COMM_NULL, spawns = !is_child && rank < atoi(argv[1]);
    MPI_Comm_split(MPI_COMM_WORLD, spawns, rank, &spawners);
    between = parent;
    if (spawns)
        MPI_Comm_spawn(argv[0], argv + 1, atoi(argv[2]), MPI_INFO_NULL, 0, spawners, &between,
                       MPI_ERRCODES_IGNORE);
    if (between != MPI_COMM_NULL) {
        for (int children_first = 0; children_first < 2; children_first++) {
            MPI_Intercomm_merge(between, is_child != children_first, &merged);
            use(merged);
            MPI_Comm_free(&merged);
        }
        MPI_Comm_disconnect(&between);
    }
    use(MPI_COMM_WORLD);
    if (rank == 0) printf("%s finished\n", is_child ? "children" : "parents");
    MPI_Comm_free(&spawners);
    return MPI_Finalize();
}
