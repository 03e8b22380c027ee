// A spawned world may merge with its parent, so the two must agree on the pins. It inherits the
// launcher's variables and not its parent's, so a parent with no pins starts it through env.
#include "guard.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef uintptr_t handle;  // wide enough for MPICH's integers and for other libraries' pointers

enum { INFO_NULL = 0x1c000000, MOST_PATH = 1024 };
// The launcher puts the info key "path" before a command, and this leads out of that folder.
#define ENV "/../../../../../../../../../../../../../../../../../../../../../../../../usr/bin/env"

static bool must_tell_children(handle comm, int root) {
    if (!setting("", LAYOUTS) || !library_fits() || world_fits()) return false;
    int rank, (*rank_in)(handle, int *) = next_symbol("PMPI_Comm_rank");
    return !rank_in(comm, &rank) && rank == root;  // only the root's command is defined
}

// The standard ABI, which lacks this object, has other handles.
static int info_at(const void *infos, int index) {
    return next_symbol("MPI_F_STATUS_IGNORE") ? ((const int *)infos)[index] : INFO_NULL;
}

// Returns env's arguments, and after them the command's own path. The caller frees the whole.
static char **through_env(const char *command, char **arguments, int info) {
    int count = 0, has_folder = 0;
    while (arguments && arguments[count]) count++;
    char **words = calloc(1, (count + 3) * sizeof *words + 2 * MOST_PATH), folder[MOST_PATH] = "";
    if (!words) abort();
    int (*get)(int, const char *, int, char *, int *) = next_symbol("PMPI_Info_get");
    if (info != INFO_NULL) get(info, "path", MOST_PATH - 1, folder, &has_folder);
    words[0] = LAYOUTS "=";
    words[1] = (char *)(words + count + 3);
    snprintf(words[1], 2 * MOST_PATH, "%s%s%s", folder, has_folder ? "/" : "", command);
    for (int i = 0; i < count; i++) words[2 + i] = arguments[i];
    return words;
}

static int spawn(const char *name, const char *command, char **arguments, int ranks, handle info,
                 int root, handle comm, void *between, int *errors) {
    int (*next)(const char *, char **, int, handle, int, handle, void *, int *) = next_symbol(name);
    if (!must_tell_children(comm, root))
        return next(command, arguments, ranks, info, root, comm, between, errors);
    char **words = through_env(command, arguments, info_at(&(int){info}, 0));
    int error = next(ENV, words, ranks, info, root, comm, between, errors);
    free(words);
    return error;
}

static int spawn_multiple(const char *name, int count, char **commands, char ***arguments,
                          int *ranks, void *infos, int root, handle comm, void *between,
                          int *errors) {
    int (*next)(int, char **, char ***, int *, void *, int, handle, void *, int *) =
        next_symbol(name);
    if (!must_tell_children(comm, root))
        return next(count, commands, arguments, ranks, infos, root, comm, between, errors);
    char *envs[count], **words[count];
    for (int i = 0; i < count; i++) {
        envs[i] = ENV;
        words[i] = through_env(commands[i], arguments ? arguments[i] : NULL, info_at(infos, i));
    }
    int error = next(count, envs, words, ranks, infos, root, comm, between, errors);
    for (int i = 0; i < count; i++) free(words[i]);
    return error;
}

// Fortran's mpi_f08 calls the PMPI names. Behind a profiler, a child is then told twice.
#define SPAWNS(name)                                                                               \
    EXPORT int name(const char *command, char **arguments, int ranks, handle info, int root,       \
                    handle comm, void *between, int *errors) {                                     \
        return spawn(#name, command, arguments, ranks, info, root, comm, between, errors);         \
    }                                                                                              \
    EXPORT int name##_multiple(int count, char **commands, char ***arguments, int *ranks,          \
                               void *infos, int root, handle comm, void *between, int *errors) {   \
        return spawn_multiple(#name "_multiple", count, commands, arguments, ranks, infos, root,   \
                              comm, between, errors);                                              \
    }

SPAWNS(MPI_Comm_spawn)
SPAWNS(PMPI_Comm_spawn)
