// MPICH reads its settings with getenv, however it is started and from whichever language. So the
// guard answers those calls, and leaves the environment itself whole for child processes.
#include "guard.h"

#include <string.h>
#include <unistd.h>

char *variable(const char *prefix, const char *name) {
    size_t split = strlen(prefix), length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, prefix, split) && !strncmp(*entry + split, name, length) &&
            (*entry)[split + length] == '=')
            return *entry + split + length + 1;
    return NULL;
}

char *setting(const char *prefix, const char *name) {
    char *value = variable(prefix, name);
    return value && *value ? value : NULL;
}

static bool is_set_by(const char *prefix, const char *name, const char *value) {
    const char *ours = variable(prefix, name);
    return ours && !strcmp(ours, value);
}

EXPORT char *getenv(const char *name) {
    char *value = variable("", name);
    if (!value || strncmp(name, "MPI", 3)) return value;
    bool is_pinned = is_set_by("MPI_TUNER_PINNED_", name, value);
    if (!is_pinned && !is_set_by("MPI_TUNER_UNPINNED_", name, value)) return value;
    char *before = setting("MPI_TUNER_BEFORE_", name);
    if (!library_fits()) return before;
    if (!is_pinned) return value;
    if (!world_fits()) return setting("MPI_TUNER_UNPINNED_", name) ?: before;
    return strcmp(name, COORDINATES) ? value : spawned_coordinates() ?: value;
}

// AddressSanitizer otherwise refuses to start behind any preloaded library.
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
