// mpi.h, for a library that links to no MPI. Open MPI's constants are addresses in its libmpi, so
// they are looked up at their first use.
#pragma once
#include <mpi.h>

#include "next.h"

#ifdef OPEN_MPI
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, name)                        \
    ({                                                            \
        static void *cache;                                       \
        (type) find_once(&cache, find_program_symbol, #name);     \
    })
#undef MPI_COMM_NULL_COPY_FN
#define MPI_COMM_NULL_COPY_FN NEXT(OMPI_C_MPI_COMM_NULL_COPY_FN)
#endif
