// All that these algorithms ask of the program's MPI: functions of MPI 3.1, reached by name.
#pragma once
#include "../intercept/unlinked_mpi.h"

#if MPI_VERSION >= 4  // where the plain form refuses a datatype that was made with large counts
#define ENVELOPE_FUNCTION(X) X(Type_get_envelope_c)
#else
#define ENVELOPE_FUNCTION(X) X(Type_get_envelope)
#endif

#define STANDARD_FUNCTIONS(X)                                                                      \
    X(Allreduce) X(Cancel) X(Comm_call_errhandler) X(Comm_create_keyval) X(Comm_dup) X(Comm_free)  \
    X(Comm_get_attr) X(Comm_group) X(Comm_rank) X(Comm_set_attr) X(Comm_set_errhandler)            \
    X(Comm_size) X(Comm_test_inter) X(Group_free) X(Group_translate_ranks) X(Irecv) X(Isend)       \
    X(Reduce) X(Reduce_local) X(Request_free) X(Sendrecv) X(Type_get_extent) X(Type_size_x)        \
    X(Comm_split_type) X(Iprobe) X(Waitany) X(Win_allocate_shared) X(Win_free)                     \
    X(Win_shared_query) ENVELOPE_FUNCTION(X)

extern struct standard_mpi {
#define DECLARE_STANDARD(name) typeof(&PMPI_##name) name;
    STANDARD_FUNCTIONS(DECLARE_STANDARD)
} pmpi;
