// Counts and times by kind of call. Nothing here calls MPI or takes a lock.
#pragma once
#include <stddef.h>
#include <stdint.h>

// A preloaded library's thread-local data needs no call to be reached.
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

struct kind {
    const char *name;  // compared by address
    int64_t bytes;
    int ranks, nodes;
};

struct row {
    struct kind kind;
    int64_t calls, time;  // in ticks, and in nanoseconds once MPI is ending
};

// Those in use have a name.
extern struct row *rows;
extern size_t row_slots, rows_in_use;

void tally(struct kind kind, int64_t calls, int64_t time);

// As realloc, but ends the program where that fails.
void *resized(void *memory, size_t bytes);
