// Samples of when a rank came to a call, from which lateness.py works out who waited for whom.
// Nodes share no clock, so times count from the last call that all the members left together.
#pragma once
#include <stdbool.h>
#include <stdint.h>

// Times are in ticks.
struct arrival {
    uint32_t key;    // the same for one call on all its members; 0 in an unused slot
    float came;      // when the call began
    float computed;  // how much of the time until then was outside MPI
    float inside;    // the time in the call, and in the waits for it
    float lasted;    // from its beginning to its end, which is longer if it is non-blocking
};

enum { SAMPLED_BITS = 5, SAMPLED_CALLS = 1 << SAMPLED_BITS };

// The sample of one kind of call. Every member chooses the same calls, without a message.
struct sample {
    struct history *history;  // of the group
    bool holds_all;           // no member can leave such a call before all have come
    struct arrival arrivals[SAMPLED_CALLS];
};

void start_arrivals(void);
struct sample *new_sample(const char *name, int64_t bytes, uint64_t group);

// Notes a call, before which the rank had spent `mpi_ticks` in MPI. Returns its place in the sample,
// or NULL.
struct arrival *note_arrival(struct sample *sample, int64_t began, int64_t ticks, int64_t mpi_ticks);
