// The program's own MPI library, reached by name at run time.
#pragma once
#include <stdbool.h>

#include "../intercept/unlinked_mpi.h"

#define MPI_FUNCTIONS(X)                                                                           \
    X(Allreduce) X(Comm_compare) X(Comm_create_keyval) X(Comm_free) X(Comm_get_attr) X(Comm_rank)  \
    X(Comm_set_attr) X(Comm_size) X(Comm_split_type) X(Query_thread) X(Type_size_x)                \
    X(T_cvar_get_index) X(T_cvar_get_info) X(T_cvar_handle_alloc) X(T_cvar_read) X(T_cvar_write)   \
    X(T_init_thread) X(Allgather) X(Allgatherv) X(Bcast) X(Gather) X(Reduce) X(Reduce_scatter)     \
    X(Reduce_scatter_block) X(Scatter) X(Comm_test_inter)

extern struct program_mpi {
#define DECLARE(name) typeof(&PMPI_##name) name;
    MPI_FUNCTIONS(DECLARE)
#undef DECLARE
} mpi;

// Fills `mpi` if the program runs on the tuned library. Safe with any MPI, before MPI_Init.
bool bind_tuned_library(void);

// Tells whether this is rank 0 without asking MPI, whose handles may be unknown.
bool launcher_calls_us_first(void);

// Returns the number of ranks, or 0 if the launcher does not say.
int ranks_from_launcher(void);

// Returns NULL unless the library has this CVAR, and it is one integer that can be written.
MPI_T_cvar_handle open_integer_cvar(const char *name);

// Tells whether a CVAR has this value. An integer is given as decimal text.
bool cvar_has_value(const char *name, const char *value);
