#define _GNU_SOURCE
#include "program_mpi.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "../intercept/abi.h"

struct program_mpi mpi;

const char *program_mpi_path(void) {
    static const char *path;
    Dl_info library;
    if (!path && dladdr(find_next_symbol("PMPI_Get_library_version"), &library))
        path = realpath(library.dli_fname, NULL);
    return path ?: "";
}

bool bind_program_mpi(void) {
    if (!has_our_handles()) return false;
#define BIND(name) \
    if (!(mpi.name = find_next_symbol("PMPI_" #name))) return false;
    MPI_FUNCTIONS(BIND)
    return true;
}
