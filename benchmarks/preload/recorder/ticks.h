// A clock that is cheap to read, and whose unit is learnt from the system's over the whole run.
#pragma once
#include <stdint.h>
#include <time.h>

static inline int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

// Two readings of the system's clock would be most of what a recorded call costs.
static inline int64_t now_ticks(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return now_ns();
#endif
}
