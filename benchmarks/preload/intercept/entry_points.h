// Defining the MPI functions that a preloaded library stands in front of. Do not include mpi.h
// beside this: the program's MPI may have other types.
//
//     #define COUNTED(call, counter) counter++; return call
//     INTERCEPT(MPI_Bcast, BCAST, COUNTED, broadcasts)
//
// defines MPI_Bcast and MPI_Bcast_c. The body sees the parameters by their names in signatures.h,
// and its first argument is the call of the next definition, so preloaded libraries form a chain.
#pragma once
#include "next.h"
#include "peers.h"
#include "signatures.h"

#define INTERCEPT(name, SIGNATURE, BODY, ...)                                          \
    BOTH_FORMS(name, (SIGNATURE##_PARAMETERS(int)), (SIGNATURE##_PARAMETERS(int64_t)), \
               (SIGNATURE##_ARGUMENTS), SIGNATURE##_FITS, BODY, __VA_ARGS__)

// Does the same, with a last parameter named `request`.
#define INTERCEPT_NONBLOCKING(name, SIGNATURE, BODY, ...)          \
    BOTH_FORMS(name, (SIGNATURE##_PARAMETERS(int), void *request), \
               (SIGNATURE##_PARAMETERS(int64_t), void *request),   \
               (SIGNATURE##_ARGUMENTS, request), SIGNATURE##_FITS, BODY, __VA_ARGS__)

// Defines a function that has no large-count form.
#define ONE_FORM(name, parameters, arguments, BODY, ...) \
    EXPORT int name parameters { BODY(NEXT(name) arguments, __VA_ARGS__); }

// mpi4py calls a large-count form whenever it can see one, which may be ours alone under an older
// MPI. Such a call goes to the plain form.
#define BOTH_FORMS(name, parameters, large_parameters, arguments, fits, BODY, ...) \
    ONE_FORM(name, parameters, arguments, BODY, __VA_ARGS__)                       \
    EXPORT int name##_c large_parameters {                                         \
        typeof(&name##_c) next = NEXT_OR_NULL(name##_c);                           \
        if (!next && (fits)) return name arguments;                                \
        if (!next) give_up(#name "_c");                                            \
        BODY(next arguments, __VA_ARGS__);                                         \
    }

// Points an array of large counts at a copy of them as ints. Is false if one does not fit. Where MPI
// ignores an array, mpi4py passes NULL.
#define NARROW(array, length)                                                     \
    ({                                                                            \
        int items = array ? length : 0, fitting = 0;                              \
        int *copy = __builtin_alloca(items * sizeof(int));                        \
        for (const int64_t *item = array; fitting < items && FITS(*item); item++) \
            copy[fitting++] = *item;                                              \
        if (array) array = (const void *)copy;                                    \
        fitting == items;                                                         \
    })
