// Preloaded after the selector, it notes the collectives that reach the library, and the selector's
// allocations of scratch memory.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../benchmarks/preload/intercept/signatures.h"

typedef void *handle;  // a pointer has room for any library's

char inner_calls[1000];  // for each, its name and its count
int selectors_allocations;

static void *noted(const char *name, int count) {
    size_t at = strlen(inner_calls);
    snprintf(inner_calls + at, sizeof inner_calls - at, "%s %d ", name + strlen("PMPI_"), count);
    return dlsym(dlopen(getenv("MPI4PY_LIBMPI"), RTLD_LAZY), name);
}

#define NOTE(name, SIGNATURE, count)                             \
    int PMPI_##name(SIGNATURE##_PARAMETERS(int)) {               \
        typeof(&PMPI_##name) next = noted("PMPI_" #name, count); \
        return next(SIGNATURE##_ARGUMENTS);                      \
    }

NOTE(Allgather, ALLGATHER, count)
NOTE(Allgatherv, ALLGATHERV, counts[0])
NOTE(Allreduce, ALLREDUCE, count)
NOTE(Bcast, BCAST, count)
NOTE(Gather, GATHER, count)
NOTE(Reduce, REDUCE, count)
NOTE(Reduce_scatter, REDUCE_SCATTER, counts[0])
NOTE(Reduce_scatter_block, ALLREDUCE, count)
NOTE(Scatter, GATHER, count)

void *__libc_memalign(size_t alignment, size_t bytes);

void *aligned_alloc(size_t alignment, size_t bytes) {
    struct dl_find_object caller;
    if (!_dl_find_object(__builtin_return_address(0), &caller))
        selectors_allocations += !!strstr(caller.dlfo_link_map->l_name, "/libselector");
    return __libc_memalign(alignment, bytes);
}
