// Preloaded last, on any MPI. Each rank prints how many communicators the selector's own algorithms
// have set up, and how many of the program's allreduces it has left to the library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#define NEXT(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

static int set_ups, left;

int PMPI_Group_translate_ranks(void *group, int count, int *ranks, void *other, int *translated) {
    set_ups++;
    return NEXT(PMPI_Group_translate_ranks)(group, count, ranks, other, translated);
}

// The selector's agreements have fewer elements.
#define COUNT_ALLREDUCES(name)                                                   \
    int name(void *in, void *out, int count, void *type, void *op, void *comm) { \
        left += count > 2;                                                       \
        return NEXT(name)(in, out, count, type, op, comm);                       \
    }

COUNT_ALLREDUCES(MPI_Allreduce)
COUNT_ALLREDUCES(PMPI_Allreduce)

static void report(void) { dprintf(1, "set up %d, left %d\n", set_ups, left); }

int MPI_Finalize(void) { return report(), NEXT(MPI_Finalize)(); }

int PMPI_Finalize(void) { return report(), NEXT(PMPI_Finalize)(); }
