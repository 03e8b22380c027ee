#define _GNU_SOURCE
#include "next.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char absent_symbol;

static struct link_map *object_with(const void *address) {
    Dl_info unused;
    struct link_map *map;
    return dladdr1(address, &unused, (void **)&map, RTLD_DL_LINKMAP) ? map : NULL;
}

// Looks in the object, and in those that it depends on.
static void *find_in(const struct link_map *map, const char *name) {
    void *object = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
    if (!object) return NULL;
    void *symbol = dlsym(object, name);
    dlclose(object);
    return symbol;
}

void *find_next_symbol(const char *name) {
    void *symbol = dlsym(RTLD_NEXT, name);
    if (symbol) return symbol;
    // Python loads mpi4py's libmpi outside the global scope, where RTLD_NEXT does not look. Objects
    // before this one are left out: one of them may be what has called us.
    for (struct link_map *map = object_with(&absent_symbol)->l_next; map && !symbol; map = map->l_next)
        symbol = find_in(map, name);
    return symbol;
}

static bool defines(const struct link_map *map, const char *name) {
    return object_with(find_in(map, name)) == map;
}

// Tells whether the name is among those of the symbols that the object defines or needs.
static bool mentions(const struct link_map *map, const char *name) {
    const char *names = NULL;
    size_t bytes = 0;
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB) names = (const char *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRSZ) bytes = entry->d_un.d_val;
    }
    if ((uintptr_t)names < map->l_addr) names += map->l_addr;  // not all loaders relocate it
    return memmem(names, bytes, name, strlen(name) + 1);
}

bool has_profiler_behind(const char *name) {
    char pmpi_name[64];
    snprintf(pmpi_name, sizeof pmpi_name, "P%s", name);
    for (struct link_map *map = object_with(&absent_symbol)->l_next; map; map = map->l_next)
        if (defines(map, name) && !defines(map, pmpi_name)) return mentions(map, pmpi_name);
    return false;
}

void *find_program_symbol(const char *name) {
    return dlsym(RTLD_DEFAULT, name) ?: find_next_symbol(name);
}

void *give_up(const char *name) {
    fprintf(stderr, "mpi-tuner " PRELOAD_NAME ": no loaded library has %s; unset LD_PRELOAD\n", name);
    abort();
}
