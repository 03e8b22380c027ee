// Preloaded so that Open MPI takes each run of ranks on this machine for a node of its own.
// It learns who shares its node from PMIx, whose answers are rewritten here.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// As the PMIx standard lays them out.
typedef struct {
    char job[256];
    uint32_t rank;
} Process;

typedef struct {
    uint16_t type;
    union {
        char *text;
        uint16_t u16;
        uint32_t u32;
    };
} Value;

typedef int Get(const Process *, const char *, const void *, size_t, Value **);

static char *listed(int first, int count) {
    char *text = malloc(12 * count), *end = text;
    for (int i = 0; i < count; i++) end += sprintf(end, i ? ",%d" : "%d", first + i);
    return text;
}

// Python loads Open MPI privately, so the real function is looked up from its caller.
static Get *real_get(const void *caller) {
    Dl_info origin;
    dladdr(caller, &origin);
    void *library = dlopen(origin.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return (Get *)dlsym(library, "PMIx_Get");
}

int PMIx_Get(const Process *about, const char *key, const void *info, size_t count, Value **value) {
    static Get *next;
    if (!next) next = real_get(__builtin_return_address(0));
    int status = next(about, key, info, count, value);
    const char *own_rank = getenv("PMIX_RANK"), *per_node = getenv("MPI_TUNER_RANKS_PER_NODE");
    if (status || !key || !own_rank || !per_node) return status;
    int rank = atoi(own_rank), ppn = atoi(per_node);
    if (!strcmp(key, "pmix.lpeers")) {
        free((*value)->text);
        (*value)->text = listed(rank - rank % ppn, ppn);
    } else if (!strcmp(key, "pmix.local.size")) {
        (*value)->u32 = ppn;
    } else if (!strcmp(key, "pmix.lrank")) {
        (*value)->u16 %= ppn;
    }
    return status;
}
