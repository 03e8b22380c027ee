// Finding the program's own MPI. A preloaded library links to none and looks at the first call, so
// it is harmless in a shell or beside another MPI.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// Wide enough for MPICH's integer handles and for other libraries' pointers.
typedef uintptr_t handle;

// Returns the definition that follows ours, or NULL. It may be another preloaded library's.
void *find_next_symbol(const char *name);

// Finds an object as the program sees it: an executable's copy may replace its library's.
void *find_program_symbol(const char *name);

// Tells whether a profiler behind this library defines the MPI function, and calls its PMPI name.
bool has_profiler_behind(const char *name);

extern char absent_symbol;
_Noreturn void *give_up(const char *name);

static inline void *find_once(void **cache, void *(*find)(const char *), const char *name) {
    void *function = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (!function) {
        function = find(name) ?: &absent_symbol;
        __atomic_store_n(cache, function, __ATOMIC_RELAXED);
    }
    return function == &absent_symbol ? NULL : function;
}

#define NEXT_OR_NULL(name)                                         \
    ({                                                             \
        static void *cache;                                        \
        (typeof(&name))find_once(&cache, find_next_symbol, #name); \
    })
#define NEXT(name) (NEXT_OR_NULL(name) ?: (typeof(&name))give_up(#name))
