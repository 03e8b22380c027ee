#include "scratch.h"

#include <stdbool.h>
#include <stdlib.h>

enum { SHELVES = 8, MOST_KEPT_BYTES = 32 << 20 };

struct loan {
    int shelf;  // SHELVES if all were in use
    size_t bytes;
    _Alignas(ALIGNMENT) char memory[];
};

// A call takes the first free shelves, so when it is repeated, it finds its own loans there.
static struct loan *shelves[SHELVES];
static bool is_in_use[SHELVES];

static void release(int shelf, struct loan *loan) {
    if (shelf == SHELVES || (loan && loan->bytes > MOST_KEPT_BYTES)) free(loan), loan = NULL;
    if (shelf == SHELVES) return;
    shelves[shelf] = loan;
    __atomic_clear(is_in_use + shelf, __ATOMIC_RELEASE);
}

void *borrow(size_t bytes) {
    int shelf = 0;
    while (shelf < SHELVES && __atomic_test_and_set(is_in_use + shelf, __ATOMIC_ACQUIRE)) shelf++;
    struct loan *loan = shelf < SHELVES ? shelves[shelf] : NULL;
    if (loan && loan->bytes >= bytes) return loan->memory;
    free(loan);
    if (!(loan = aligned_alloc(ALIGNMENT, sizeof *loan + aligned(bytes))))
        return release(shelf, NULL), NULL;
    *loan = (struct loan){shelf, bytes};
    return loan->memory;
}

void give_back(void *memory) {
    struct loan *loan = (void *)((char *)memory - offsetof(struct loan, memory));
    release(loan->shelf, loan);
}

void free_scratch(void) {
    for (int shelf = 0; shelf < SHELVES; shelf++)
        if (!is_in_use[shelf]) free(shelves[shelf]), shelves[shelf] = NULL;
}
