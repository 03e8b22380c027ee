#define _GNU_SOURCE
#include "next.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

char absent_symbol;

void *find_next_symbol(const char *name) {
    void *symbol = dlsym(RTLD_NEXT, name);
    Dl_info unused;
    struct link_map *own;
    if (symbol || !dladdr1(&absent_symbol, &unused, (void **)&own, RTLD_DL_LINKMAP)) return symbol;
    // Python loads mpi4py's libmpi outside the global scope, where RTLD_NEXT does not look. Objects
    // before this one are left out: one of them may be what has called us.
    for (struct link_map *map = own->l_next; map && !symbol; map = map->l_next) {
        void *object = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (!object) continue;
        symbol = dlsym(object, name);
        dlclose(object);
    }
    return symbol;
}

void *find_program_symbol(const char *name) {
    return dlsym(RTLD_DEFAULT, name) ?: find_next_symbol(name);
}

void *give_up(const char *name) {
    fprintf(stderr, "mpi-tuner " PRELOAD_NAME ": no loaded library has %s; unset LD_PRELOAD\n", name);
    abort();
}
