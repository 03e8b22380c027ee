// Preloaded after the selector, it sees what the selector's own algorithms send and allocate.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stddef.h>

long spied_bytes[64];  // by world rank
size_t spied_heap;     // the most that was in use at a send
int spy_fails_with;    // an error code for sends to return, or 0

// A pointer has room for any library's handle.
int PMPI_Isend(void *buffer, int bytes, void *type, int target, int tag, void *comm, void *request) {
    typeof(&PMPI_Isend) next = dlsym(RTLD_NEXT, "PMPI_Isend");
    if (spy_fails_with) return spy_fails_with;
    __atomic_add_fetch(spied_bytes + target, bytes, __ATOMIC_RELAXED);
    if (bytes > 1000) {
        struct mallinfo2 heap = mallinfo2();
        if (heap.uordblks + heap.hblkhd > spied_heap) spied_heap = heap.uordblks + heap.hblkhd;
    }
    return next(buffer, bytes, type, target, tag, comm, request);
}
