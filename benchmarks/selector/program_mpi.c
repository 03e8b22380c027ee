#define _GNU_SOURCE
#include "program_mpi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "selector.h"

// Each library has its own limit for its banner; MPICH's, the largest known, is 8 KiB.
enum { BANNER_BYTES = 1 << 16, CVAR_TEXT_BYTES = 4096 };

struct program_mpi mpi;

bool bind_tuned_mpich(void) {
    static char banner[BANNER_BYTES];
    typeof(&PMPI_Get_library_version) get_banner = find_next_symbol("PMPI_Get_library_version");
    char release[64];
    int length;
    if (!get_banner || get_banner(banner, &length)) return false;
    if (sscanf(banner, "MPICH Version: %63s", release) != 1 || strcmp(release, TUNED_RELEASE))
        return false;
    // MPICH's build for the standard ABI has the same banner and other handles.
    Dl_info library;
    if (!dladdr(get_banner, &library) || strstr(basename(library.dli_fname), "mpi_abi"))
        return false;
#define BIND(name) \
    if (!(mpi.name = find_next_symbol("PMPI_" #name))) return false;
    MPI_FUNCTIONS(BIND)
    return true;
}

static int first_number_in_environment(const char *const *names) {
    for (; *names; names++)
        if (getenv(*names)) return atoi(getenv(*names));
    return 0;
}

bool launcher_calls_us_first(void) {
    return !first_number_in_environment((const char *[]){"PMI_RANK", "PMIX_RANK", "SLURM_PROCID", 0});
}

int ranks_from_launcher(void) {
    return first_number_in_environment((const char *[]){"PMI_SIZE", "SLURM_STEP_NUM_TASKS", 0});
}

struct cvar {
    MPI_T_cvar_handle handle;
    MPI_Datatype type;
    int count;
};

static bool open_cvar(const char *name, struct cvar *cvar) {
    int index, unused;
    MPI_T_enum enumeration;
    return !mpi.T_cvar_get_index(name, &index) &&
           !mpi.T_cvar_get_info(index, NULL, NULL, &unused, &cvar->type, &enumeration, NULL, NULL,
                                &unused, &unused) &&
           !mpi.T_cvar_handle_alloc(index, NULL, &cvar->handle, &cvar->count);
}

MPI_T_cvar_handle open_integer_cvar(const char *name) {
    struct cvar cvar;
    int value;
    bool usable = open_cvar(name, &cvar) && cvar.type == MPI_INT && cvar.count == 1 &&
                  !mpi.T_cvar_read(cvar.handle, &value) && !mpi.T_cvar_write(cvar.handle, &value);
    return usable ? cvar.handle : NULL;
}

bool cvar_has_value(const char *name, const char *value) {
    struct cvar cvar;
    char text[CVAR_TEXT_BYTES] = "";
    int number;
    if (!open_cvar(name, &cvar)) return false;
    if (cvar.type == MPI_CHAR && cvar.count < CVAR_TEXT_BYTES) mpi.T_cvar_read(cvar.handle, text);
    if (cvar.type == MPI_INT && cvar.count == 1 && !mpi.T_cvar_read(cvar.handle, &number))
        snprintf(text, sizeof text, "%d", number);
    return !strcmp(text, value);
}
