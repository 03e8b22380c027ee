#include "life_cycle.h"

#include "entry_points.h"

#define INITIALISE(call)      \
    before_init();            \
    int error = call;         \
    if (!error) after_init(); \
    return error

// Fortran's mpi_f08 starts and ends MPI by the PMPI names, and no rank may miss either.
#define LIFE_CYCLE(prefix)                                                                  \
    EXPORT int prefix##_Init(int *argc, char ***argv) {                                     \
        INITIALISE(NEXT(prefix##_Init)(argc, argv));                                        \
    }                                                                                       \
    EXPORT int prefix##_Init_thread(int *argc, char ***argv, int required, int *provided) { \
        INITIALISE(NEXT(prefix##_Init_thread)(argc, argv, required, provided));             \
    }                                                                                       \
    EXPORT int prefix##_Finalize(void) {                                                    \
        before_finalize();                                                                  \
        return NEXT(prefix##_Finalize)();                                                   \
    }

LIFE_CYCLE(MPI)
LIFE_CYCLE(PMPI)
