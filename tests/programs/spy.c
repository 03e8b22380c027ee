// Preloaded after the selector, it sees what the selector's own algorithms send.
#define _GNU_SOURCE
#include <dlfcn.h>

long spied_bytes[64];  // by world rank
int spy_fails_with;    // an error code for sends to return, or 0

// A pointer has room for any library's handle.
int PMPI_Isend(void *buffer, int bytes, void *type, int target, int tag, void *comm, void *request) {
    typeof(&PMPI_Isend) next = dlsym(RTLD_NEXT, "PMPI_Isend");
    if (spy_fails_with) return spy_fails_with;
    __atomic_add_fetch(spied_bytes + target, bytes, __ATOMIC_RELAXED);
    return next(buffer, bytes, type, target, tag, comm, request);
}
