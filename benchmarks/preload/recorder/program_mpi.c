#define _GNU_SOURCE
#include "program_mpi.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "../intercept/next.h"

struct program_mpi mpi;

const char *program_mpi_path(void) {
    static const char *path;
    Dl_info library;
    if (!path && dladdr(find_next_symbol("PMPI_Get_library_version"), &library))
        path = realpath(library.dli_fname, NULL);
    return path ?: "";
}

bool bind_program_mpi(void) {
    // MPICH and its descendants have integer handles. The standard ABI and Open MPI have pointers.
    bool has_pointers =
        strstr(basename(program_mpi_path()), "mpi_abi") || find_next_symbol("ompi_mpi_comm_world");
    if (has_pointers != (sizeof(MPI_Comm) > sizeof(int))) return false;
#define BIND(name) \
    if (!(mpi.name = find_next_symbol("PMPI_" #name))) return false;
    MPI_FUNCTIONS(BIND)
    return true;
}
