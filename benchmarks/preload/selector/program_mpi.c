#define _GNU_SOURCE
#include "program_mpi.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../intercept/abi.h"

// Each library has its own limit for its banner; MPICH's, the largest known, is 8 KiB.
enum { BANNER_BYTES = 1 << 16 };

struct program_mpi mpi;

// Reads the first dotted number and the words before it, as worker/tool_interface.py does.
static bool names_tuned_library(const char *banner) {
    const char *release = banner;
    size_t digits;
    while (*release && !((digits = strspn(release, "0123456789")) && release[digits] == '.' &&
                         isdigit((unsigned char)release[digits + 1])))
        release++;
    const char *maker = strstr(banner, TUNED_MAKER);
    size_t length = strlen(TUNED_RELEASE);
    if (!maker || maker > release || strncmp(release, TUNED_RELEASE, length)) return false;
    return !isalnum((unsigned char)release[length]) && release[length] != '.';
}

bool bind_tuned_library(void) {
    static char banner[BANNER_BYTES];
    typeof(&PMPI_Get_library_version) get_banner = find_next_symbol("PMPI_Get_library_version");
    int length;
    if (!get_banner || get_banner(banner, &length)) return false;
    // A build for the standard ABI has the same banner and other handles.
    if (!names_tuned_library(banner) || !has_our_handles()) return false;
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
    static const char *const names[] = {"PMI_RANK", "PMIX_RANK", "SLURM_PROCID", NULL};
    return first_number_in_environment(names) == 0;
}

int ranks_from_launcher(void) {
    static const char *const names[] = {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS",
                                        NULL};
    return first_number_in_environment(names);
}

MPI_T_cvar_handle open_integer_cvar(const char *name) {
    int index, count, value, unused;
    MPI_Datatype type;
    MPI_T_enum enumeration;
    MPI_T_cvar_handle cvar;
    if (mpi.T_cvar_get_index(name, &index) ||
        mpi.T_cvar_get_info(index, NULL, NULL, &unused, &type, &enumeration, NULL, NULL, &unused,
                            &unused) ||
        type != MPI_INT || mpi.T_cvar_handle_alloc(index, NULL, &cvar, &count) || count != 1)
        return NULL;
    return mpi.T_cvar_read(cvar, &value) || mpi.T_cvar_write(cvar, &value) ? NULL : cvar;
}

bool cvar_has_value(const char *name, const char *value) {
    MPI_T_cvar_handle cvar = open_integer_cvar(name);
    int number;
    if (cvar) return !mpi.T_cvar_read(cvar, &number) && number == atoi(value);
    // For a text CVAR, MPI_T gives the default whatever MPICH has read from the environment.
    return getenv(name) && !strcmp(getenv(name), value);
}
