// Tells whether the program's MPI has the handles of the mpi.h that this was compiled with.
#pragma once
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#include "next.h"
#include "unlinked_mpi.h"

// MPICH and its descendants have integer handles. The standard ABI and Open MPI have pointers.
static inline bool has_our_handles(void) {
    Dl_info library;
    if (!dladdr(find_next_symbol("PMPI_Get_library_version"), &library)) return false;
    bool has_pointers =
        strstr(basename(library.dli_fname), "mpi_abi") || find_next_symbol("ompi_mpi_comm_world");
    return has_pointers == (sizeof(MPI_Comm) > sizeof(int));
}
