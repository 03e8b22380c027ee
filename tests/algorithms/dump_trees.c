/* Runs one rooted collective for each case on the command line, each in a folder of its own,
 * so that MPICH's dumps do not overwrite each other.
 *
 * usage: dump_trees BCAST|IREDUCE ROOT,K,REORDER,OVERHEAD,GROUPS,SWITCHES,SAME ...
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const SETTINGS[] = {
    "TREE_KVAL",        "TOPO_REORDER_ENABLE", "TOPO_OVERHEAD",
    "TOPO_DIFF_GROUPS", "TOPO_DIFF_SWITCHES",  "TOPO_SAME_SWITCHES",
};

/* Waiting ranks sleep, so that many of them fit on few cores. */
int epoll_wait(int fd, struct epoll_event *events, int most, int timeout_ms)
{
    return epoll_pwait(fd, events, most, timeout_ms ? timeout_ms : 1, NULL);
}

static void set(const char *collective, const char *setting, int value)
{
    char name[100];
    int index, count;
    MPI_T_cvar_handle handle;

    snprintf(name, sizeof name, "MPIR_CVAR_%s_%s", collective, setting);
    if (MPI_T_cvar_get_index(name, &index) ||
        MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) || MPI_T_cvar_write(handle, &value))
        MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_T_cvar_handle_free(&handle);
}

static void run(const char *collective, int root)
{
    int value = 1, sum;
    MPI_Request request;

    if (strcmp(collective, "BCAST") == 0) {
        MPI_Bcast(&value, 1, MPI_INT, root, MPI_COMM_WORLD);
    } else {
        MPI_Ireduce(&value, &sum, 1, MPI_INT, MPI_SUM, root, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    int provided;

    MPI_Init(&argc, &argv);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    for (int i = 2; i < argc; i++) {
        char folder[20];
        int root = atoi(strtok(argv[i], ","));

        for (size_t s = 0; s < sizeof SETTINGS / sizeof *SETTINGS; s++)
            set(argv[1], SETTINGS[s], atoi(strtok(NULL, ",")));
        snprintf(folder, sizeof folder, "%d", i - 2);
        mkdir(folder, 0700);
        if (chdir(folder))
            MPI_Abort(MPI_COMM_WORLD, 1);
        run(argv[1], root);
        if (chdir(".."))
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_T_finalize();
    MPI_Finalize();
    return 0;
}
