// Counts and times by kind of call. Nothing here calls MPI or takes a lock.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "arrivals.h"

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
    struct sample *sample;
    _Atomic _Bool is_used;
};

// One thread at a time may count, while any other reads. So a table is never freed.
extern struct table {
    size_t slots;
    struct row rows[];
} *_Atomic table;

// The time in MPI calls that are not collectives.
extern _Atomic int64_t other_ticks;

// Adds to the kind's row, and returns the row's sample.
struct sample *tally(const struct kind *kind, int64_t calls, int64_t ticks);
void tally_other(int64_t ticks);

// Calls realloc, and ends the program where that fails.
void *resized(void *memory, size_t bytes);

static inline int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

// Reads a cheap clock, whose unit is learnt from the system's over the whole run. Two readings of
// the system's clock would be most of what a recorded call costs.
static inline int64_t now_ticks(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return now_ns();
#endif
}
