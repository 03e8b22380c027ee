#include "scratch.h"

#include <stdbool.h>
#include <stdlib.h>

enum { MOST_KEPT = 8, MOST_KEPT_BYTES = 32 << 20 };

struct loan {
    size_t bytes;
    _Alignas(ALIGNMENT) char memory[];
};

static struct loan *kept[MOST_KEPT];

static struct loan *take_any(void) {
    struct loan *loan = NULL;
    for (int i = 0; i < MOST_KEPT && !loan; i++)
        loan = __atomic_exchange_n(kept + i, NULL, __ATOMIC_ACQUIRE);
    return loan;
}

void *borrow(size_t bytes) {
    struct loan *loan = take_any();
    if (loan && loan->bytes >= bytes) return loan->memory;
    free(loan);
    if (!(loan = aligned_alloc(ALIGNMENT, sizeof *loan + aligned(bytes)))) return NULL;
    loan->bytes = bytes;
    return loan->memory;
}

void give_back(void *memory) {
    struct loan *loan = (void *)((char *)memory - offsetof(struct loan, memory));
    for (int i = 0; i < MOST_KEPT && loan->bytes <= MOST_KEPT_BYTES; i++) {
        struct loan *none = NULL;
        if (__atomic_compare_exchange_n(kept + i, &none, loan, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            return;
    }
    free(loan);
}

void free_scratch(void) {
    for (struct loan *loan; (loan = take_any());) free(loan);
}
