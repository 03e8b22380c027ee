// The MPI functions that the selector stands in front of. This library links to no MPI: it finds
// the program's own at the first call, so it is harmless in a shell or beside another MPI.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "selector.h"

#define EXPORT __attribute__((visibility("default")))

static int is_ours(void *symbol) {
    Dl_info found, own;
    return dladdr(symbol, &found) && dladdr(is_ours, &own) && found.dli_fbase == own.dli_fbase;
}

void *find_next_symbol(const char *name) {
    void *symbol = dlsym(RTLD_NEXT, name);
    // Python loads mpi4py's libmpi outside the global scope, where RTLD_NEXT does not look.
    for (struct link_map *map = _r_debug.r_map; map && !symbol; map = map->l_next) {
        void *object = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (!object) continue;
        symbol = dlsym(object, name);
        if (symbol && is_ours(symbol)) symbol = NULL;
        dlclose(object);
    }
    return symbol;
}

static char absent;

static void *find_once(void **cache, const char *name) {
    void *function = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (!function) {
        function = find_next_symbol(name) ?: &absent;
        __atomic_store_n(cache, function, __ATOMIC_RELAXED);
    }
    return function == &absent ? NULL : function;
}

static void *give_up(const char *name) {
    fprintf(stderr, "mpi-tuner selector: no loaded library has %s; unset LD_PRELOAD\n", name);
    abort();
}

#define NEXT_OR_NULL(name)                       \
    ({                                           \
        static void *cache;                      \
        (typeof(&name))find_once(&cache, #name); \
    })
#define NEXT(name) (NEXT_OR_NULL(name) ?: (typeof(&name))give_up(#name))

#define INITIALISE(call)                  \
    selector_before_init();               \
    int error = call;                     \
    if (!error) selector_after_init();    \
    return error

// Fortran's mpi_f08 starts and ends MPI by the PMPI names, and no rank may miss the start.
#define LIFE_CYCLE(prefix)                                                                     \
    EXPORT int prefix##_Init(int *argc, char ***argv) {                                        \
        INITIALISE(NEXT(prefix##_Init)(argc, argv));                                           \
    }                                                                                          \
    EXPORT int prefix##_Init_thread(int *argc, char ***argv, int required, int *provided) {    \
        INITIALISE(NEXT(prefix##_Init_thread)(argc, argv, required, provided));                \
    }                                                                                          \
    EXPORT int prefix##_Finalize(void) {                                                       \
        selector_stop();                                                                       \
        return NEXT(prefix##_Finalize)();                                                      \
    }

LIFE_CYCLE(MPI)
LIFE_CYCLE(PMPI)

// A non-blocking call builds its whole schedule before it returns, so it is restored like the rest.
#define SELECT(collective, op, call)                                            \
    const struct rule *rule = selector_find(collective, count, type, op, comm); \
    if (!rule) return call;                                                     \
    selector_apply(rule);                                                       \
    int error = call;                                                           \
    selector_restore(rule);                                                     \
    return error

// mpi4py calls a large-count form whenever it can see one, which may be ours alone under an older
// MPI. Such a call goes to the plain form.
#define BOTH_FORMS(name, collective, op, PARAMETERS, arguments)                      \
    EXPORT int name PARAMETERS(int) { SELECT(collective, op, NEXT(name) arguments); } \
    EXPORT int name##_c PARAMETERS(int64_t) {                                        \
        typeof(&name##_c) next = NEXT_OR_NULL(name##_c);                             \
        if (!next && count == (int)count) return name arguments;                     \
        if (!next) give_up(#name "_c");                                              \
        SELECT(collective, op, next arguments);                                      \
    }

#define BCAST_PARAMETERS(Count) (void *buffer, Count count, handle type, int root, handle comm)
BOTH_FORMS(MPI_Bcast, BCAST, 0, BCAST_PARAMETERS, (buffer, count, type, root, comm))

#define ALLREDUCE_PARAMETERS(Count) \
    (const void *in, void *out, Count count, handle type, handle op, handle comm)
BOTH_FORMS(MPI_Allreduce, ALLREDUCE, op, ALLREDUCE_PARAMETERS, (in, out, count, type, op, comm))

#define REDUCE_PARAMETERS(Count) \
    (const void *in, void *out, Count count, handle type, handle op, int root, handle comm)
BOTH_FORMS(MPI_Reduce, REDUCE, op, REDUCE_PARAMETERS, (in, out, count, type, op, root, comm))

#define IREDUCE_PARAMETERS(Count)                                                           \
    (const void *in, void *out, Count count, handle type, handle op, int root, handle comm, \
     void *request)
BOTH_FORMS(MPI_Ireduce, IREDUCE, op, IREDUCE_PARAMETERS,
           (in, out, count, type, op, root, comm, request))
