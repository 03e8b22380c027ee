#include "tally.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Past this many rows, new sizes are rounded up to three binary digits, so that the table stays small.
enum { EXACT_ROWS = 2000, FIRST_SLOTS = 64 };

struct row *rows;
size_t row_slots, rows_in_use;

void *resized(void *memory, size_t bytes) {
    if ((memory = realloc(memory, bytes ?: 1))) return memory;
    fputs("mpi-tuner recorder: out of memory\n", stderr);
    abort();
}

static struct row *slot_for(struct kind kind) {
    uint64_t mixed = (uintptr_t)kind.name * 31 + kind.bytes + ((uint64_t)kind.ranks << 24);
    for (size_t at = mixed * 0x9e3779b97f4a7c15 >> 40;; at++) {
        struct row *row = &rows[at & (row_slots - 1)];
        struct kind *held = &row->kind;
        if (!held->name || (held->name == kind.name && held->bytes == kind.bytes &&
                            held->ranks == kind.ranks && held->nodes == kind.nodes))
            return row;
    }
}

static void grow(void) {
    struct row *old = rows;
    size_t old_slots = row_slots;
    row_slots = old_slots ? 2 * old_slots : FIRST_SLOTS;
    rows = memset(resized(NULL, row_slots * sizeof *rows), 0, row_slots * sizeof *rows);
    for (size_t i = 0; i < old_slots; i++)
        if (old[i].kind.name) *slot_for(old[i].kind) = old[i];
    free(old);
}

void tally(struct kind kind, int64_t calls, int64_t time) {
    if (2 * rows_in_use >= row_slots) grow();
    struct row *row = slot_for(kind);
    if (!row->kind.name && rows_in_use >= EXACT_ROWS && kind.bytes > 8) {
        int64_t step = INT64_C(1) << (61 - __builtin_clzll(kind.bytes));
        kind.bytes = (kind.bytes + step - 1) & -step;
        row = slot_for(kind);
    }
    rows_in_use += !row->kind.name;
    *row = (struct row){kind, row->calls + calls, row->time + time};
}
