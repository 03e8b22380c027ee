#include "tally.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The table stays small: past EXACT_ROWS, new sizes are rounded up to three binary digits, and past
// GROUPED_ROWS, new rows no longer tell communicators apart.
enum { EXACT_ROWS = 2000, GROUPED_ROWS = 10000, FIRST_SLOTS = 64 };

static struct table no_rows;
struct table *_Atomic table = &no_rows;
static size_t rows_in_use;
_Atomic int64_t other_ticks;

void *resized(void *memory, size_t bytes) {
    if ((memory = realloc(memory, bytes ?: 1))) return memory;
    fputs("mpi-tuner recorder: out of memory\n", stderr);
    abort();
}

static inline struct row *slot_for(struct table *in, const struct kind *kind) {
    uint64_t mixed = (uintptr_t)kind->name * 31 + kind->bytes + kind->group;
    for (size_t at = mixed * 0x9e3779b97f4a7c15 >> 40;; at++) {
        struct row *row = &in->rows[at & (in->slots - 1)];
        struct kind *held = &row->kind;
        if (!held->name ||
            (held->name == kind->name && held->bytes == kind->bytes && held->group == kind->group))
            return row;
    }
}

static void grow(void) {
    struct table *old = table;
    size_t slots = 2 * old->slots ?: FIRST_SLOTS, bytes = sizeof *old + slots * sizeof *old->rows;
    struct table *larger = memset(resized(NULL, bytes), 0, bytes);
    larger->slots = slots;
    for (struct row *row = old->rows; row < old->rows + old->slots; row++)
        if (row->is_used) *slot_for(larger, &row->kind) = *row;
    table = larger;
}

static struct row *row_for_new(struct kind kind) {
    if (rows_in_use >= EXACT_ROWS && kind.bytes > 8) {
        int64_t step = INT64_C(1) << (61 - __builtin_clzll(kind.bytes));
        kind.bytes = (kind.bytes + step - 1) & -step;
    }
    if (rows_in_use >= GROUPED_ROWS && !slot_for(table, &kind)->is_used) kind.group = 0;
    struct row *row = slot_for(table, &kind);
    if (!row->is_used) {
        row->kind = kind;
        row->sample = new_sample(kind.name, kind.bytes, kind.group);
        row->is_used = 1;
        rows_in_use++;
    }
    return row;
}

// There is one writer, so this needs no locked instruction, which += would be.
static void add(_Atomic int64_t *sum, int64_t term) {
    int64_t before = atomic_load_explicit(sum, memory_order_relaxed);
    atomic_store_explicit(sum, before + term, memory_order_relaxed);
}

struct sample *tally(const struct kind *kind, int64_t calls, int64_t ticks) {
    if (2 * rows_in_use >= table->slots) grow();
    struct row *row = slot_for(table, kind);
    if (!row->kind.name) row = row_for_new(*kind);
    add(&row->calls, calls);
    add(&row->ticks, ticks);
    return row->sample;
}

void tally_other(int64_t ticks) { add(&other_ticks, ticks); }
