#define _GNU_SOURCE
#include "buffers.h"

#include <link.h>
#include <string.h>

bool is_plain(MPI_Datatype type) {
    int combiner;
#if MPI_VERSION >= 4
    MPI_Count unused;
    pmpi.Type_get_envelope_c(type, &unused, &unused, &unused, &unused, &combiner);
#else
    int unused;
    pmpi.Type_get_envelope(type, &unused, &unused, &unused, &combiner);
#endif
    MPI_Count size;
    MPI_Aint lower, extent;
    pmpi.Type_size_x(type, &size);
    pmpi.Type_get_extent(type, &lower, &extent);
    return combiner == MPI_COMBINER_NAMED && size == extent;
}

enum sighting { NONE_SEEN, NOTHING_NEW, GPU_SEEN };
static unsigned long long loads_without_a_gpu;  // the loader's count, when none was last seen

static int look_at(struct dl_phdr_info *library, size_t size, void *loads) {
    (void)size;
    static const char *const RUNTIMES[] = {"libcuda", "libamdhip", "libhsa-runtime", "libze_", NULL};
    if (library->dlpi_adds == __atomic_load_n(&loads_without_a_gpu, __ATOMIC_RELAXED))
        return NOTHING_NEW;
    *(unsigned long long *)loads = library->dlpi_adds;
    for (const char *const *name = RUNTIMES; *name; name++)
        if (strstr(library->dlpi_name, *name)) return GPU_SEEN;
    return NONE_SEEN;
}

// A program may load the runtime at any time, so each call asks.
bool may_use_a_gpu(void) {
    static bool has_seen_one;
    if (__atomic_load_n(&has_seen_one, __ATOMIC_RELAXED)) return true;
    unsigned long long loads = 0;
    enum sighting sighting = dl_iterate_phdr(look_at, &loads);
    if (sighting == NONE_SEEN) __atomic_store_n(&loads_without_a_gpu, loads, __ATOMIC_RELAXED);
    if (sighting == GPU_SEEN) __atomic_store_n(&has_seen_one, true, __ATOMIC_RELAXED);
    return sighting == GPU_SEEN;
}

// It is a message to oneself. On a larger communicator, MPICH would cut it into cells, and refuse
// one that ends within an element.
int convert(const struct communicator *own, const void *from, int count, MPI_Datatype type, void *to,
            int to_count, MPI_Datatype to_type) {
    int tag = tag_for(own, 0);
    return pmpi.Sendrecv(from, count, type, 0, tag, to, to_count, to_type, 0, tag, own_self,
                         MPI_STATUS_IGNORE);
}
