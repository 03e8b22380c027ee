// The program's own MPI library, reached by name at run time. MPI 3.0 has all that is used.
#pragma once
#include <stdbool.h>

#include "../intercept/unlinked_mpi.h"

#define MPI_FUNCTIONS(X)                                                                          \
    X(Comm_create_keyval) X(Comm_get_attr) X(Comm_group) X(Comm_rank) X(Comm_set_attr)            \
    X(Comm_size) X(Comm_test_inter) X(Get_library_version) X(Group_free)                          \
    X(Group_translate_ranks) X(Query_thread) X(Type_size_x)

extern struct program_mpi {
#define DECLARE(name) typeof(&PMPI_##name) name;
    MPI_FUNCTIONS(DECLARE)
#undef DECLARE
} mpi;

// Fills `mpi`, unless the library's handles are not those of the mpi.h that this was compiled with.
bool bind_program_mpi(void);

// Returns the library's path with its links resolved, or an empty text if it is unknown.
const char *program_mpi_path(void);
