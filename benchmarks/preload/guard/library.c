// Finding out which MPI a process has loaded.
#include "guard.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

// An old libc has these only where libdl is loaded, as it is beside any shared MPI.
#pragma weak dladdr1
#pragma weak dlclose
#pragma weak dlopen
#pragma weak dlsym

#define DIGITS "0123456789"

void *next_symbol(const char *name) {
    Dl_info unused;
    struct link_map *map;
    if (!dladdr1 || !dladdr1(next_symbol, &unused, (void **)&map, RTLD_DL_LINKMAP)) return NULL;
    // RTLD_NEXT would miss a library that Python has loaded outside the global scope.
    void *symbol = NULL;
    while (!symbol && (map = map->l_next)) {
        void *object = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (!object) continue;
        symbol = dlsym(object, name);
        dlclose(object);
    }
    return symbol;
}

struct wanted {
    const char *text;
    bool among_symbols, is_found;
};

static int search_executable(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct wanted *wanted = data;
    for (int i = 0; i < object->dlpi_phnum && !wanted->is_found; i++) {
        const ElfW(Phdr) *segment = object->dlpi_phdr + i;
        if (segment->p_type != PT_LOAD || (segment->p_flags & (PF_R | PF_W)) != PF_R) continue;
        const char *start = (const char *)(object->dlpi_addr + segment->p_vaddr);
        wanted->is_found = memmem(start, segment->p_filesz, wanted->text, strlen(wanted->text));
        if (wanted->among_symbols) break;  // they are in the first segment
    }
    return 1;  // the executable is the first object
}

bool program_holds(const char *text, bool among_symbols) {
    struct wanted wanted = {text, among_symbols, false};
    dl_iterate_phdr(search_executable, &wanted);
    return wanted.is_found;
}

// Returns the first dotted number of a banner, which is the library's release.
static const char *release_in(const char *banner) {
    while (*(banner += strcspn(banner, DIGITS))) {
        const char *end = banner + strspn(banner, DIGITS);
        if (*end == '.' && strspn(end + 1, DIGITS)) break;
        banner = end;
    }
    return banner;
}

bool library_fits(void) {
    const char *maker = setting("MPI_TUNER_", "MAKER"), *release = setting("MPI_TUNER_", "RELEASE");
    if (!maker || !release) return true;
    int (*describe)(char *, int *) = next_symbol("PMPI_Get_library_version");
    if (!describe && dlsym) describe = dlsym(RTLD_DEFAULT, "PMPI_Get_library_version");
    // A statically linked MPICH does not say which it is, and so gets nothing.
    if (!describe) return !program_holds("MPIR_PARAM_", false);
    char banner[8192] = "";  // MPI_MAX_LIBRARY_VERSION_STRING of any library
    int length;
    describe(banner, &length);
    const char *found = release_in(banner);
    return memmem(banner, found - banner, maker, strlen(maker)) &&
           !strncmp(found, release, strlen(release)) && !strspn(found + strlen(release), DIGITS);
}
