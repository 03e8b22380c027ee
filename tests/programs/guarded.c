// guarded [CHILDREN]: each world broadcasts and says how many ranks it has, and its tuning file.
// With CHILDREN, it spawns a world by name and folder, and both also broadcast as one.
#include <libgen.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void broadcast(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    int value = rank ? 0 : 42;
    MPI_Bcast(&value, 1, MPI_INT, 0, comm);
    if (value != 42) MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    alarm(60);
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm between, merged;
    MPI_Comm_get_parent(&between);
    int is_child = between != MPI_COMM_NULL;
    if (argc > 1) {
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "path", dirname(strdup(argv[0])));
        MPI_Comm_spawn(basename(argv[0]), MPI_ARGV_NULL, atoi(argv[1]), info, 0, MPI_COMM_WORLD,
                       &between, MPI_ERRCODES_IGNORE);
    }
    if (between != MPI_COMM_NULL) {
        MPI_Intercomm_merge(between, is_child, &merged);
        broadcast(merged);
        MPI_Comm_free(&merged);
        MPI_Comm_disconnect(&between);
    }
    broadcast(MPI_COMM_WORLD);
    printf("%d %s\n", ranks, basename(getenv("MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE")));
    return MPI_Finalize();
}
