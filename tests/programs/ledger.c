// Is linked into the selector, whose calls the linker's --wrap sends here.
#include "ledger.h"

#include <malloc.h>
#include <mpi.h>
#include <string.h>

__attribute__((visibility("default"))) struct ledger ledger;

void *__real_malloc(size_t), *__real_calloc(size_t, size_t), *__real_realloc(void *, size_t);
void *__real_aligned_alloc(size_t, size_t), *__real_memcpy(void *, const void *, size_t);
void *__real_find_next_symbol(const char *), __real_free(void *);

static void *entered(void *memory) {
    ledger.allocations++;
    ledger.held_bytes += malloc_usable_size(memory);
    return memory;
}

static void *struck_out(void *memory) {
    ledger.held_bytes -= malloc_usable_size(memory);
    return memory;
}

void *__wrap_malloc(size_t bytes) { return entered(__real_malloc(bytes)); }
void *__wrap_calloc(size_t count, size_t each) { return entered(__real_calloc(count, each)); }
void *__wrap_realloc(void *old, size_t bytes) {
    return entered(__real_realloc(struck_out(old), bytes));
}
void *__wrap_aligned_alloc(size_t unit, size_t bytes) {
    return entered(__real_aligned_alloc(unit, bytes));
}
void __wrap_free(void *memory) { __real_free(struck_out(memory)); }

static void touch(const char *at) {
    for (int i = 0; i < 2; i++)
        ledger.touches += ledger.watched[i][0] <= at && at < ledger.watched[i][1];
}

void *__wrap_memcpy(void *to, const void *from, size_t bytes) {
    touch(to), touch(from);
    return __real_memcpy(to, from, bytes);
}

static typeof(&MPI_Reduce_local) reduce_local;

static int watched_reduce_local(const void *from, void *onto, int count, MPI_Datatype type,
                                MPI_Op op) {
    touch(from), touch(onto);
    return reduce_local(from, onto, count, type, op);
}

void *__wrap_find_next_symbol(const char *name) {
    void *found = __real_find_next_symbol(name);
    if (strcmp(name, "PMPI_Reduce_local")) return found;
    reduce_local = found;
    return watched_reduce_local;
}
