// Counts and times by kind of call. Nothing here calls MPI or takes a lock.
#pragma once
#include <stddef.h>
#include <stdint.h>

// A preloaded library's thread-local data needs no call to be reached.
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

struct kind {
    const char *name;  // compared by address
    int64_t bytes;
    uint64_t group;  // see groups.h
};

struct row {
    struct kind kind;
    _Atomic int64_t calls, ticks;
    _Atomic _Bool is_used;
};

// One thread at a time may count, while any other reads. So a table is never freed.
extern struct table {
    size_t slots;
    struct row rows[];
} *_Atomic table;

void tally(struct kind kind, int64_t calls, int64_t ticks);

// As realloc, but ends the program where that fails.
void *resized(void *memory, size_t bytes);
