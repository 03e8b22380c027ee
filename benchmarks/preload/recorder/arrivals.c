#include "arrivals.h"

#include <string.h>

#include "tally.h"

// What a group's calls have in common.
struct history {
    uint64_t group;
    uint32_t calls;
    int64_t met, mpi_ticks;  // when its members last met, and this rank's time in MPI until then
    struct history *next;
};

enum { CHAINS = 251 };
static struct history *chains[CHAINS];
static int64_t start_ticks;

void start_arrivals(void) { start_ticks = now_ticks(); }

static struct history *history_of(uint64_t group) {
    struct history **link = &chains[group % CHAINS];
    while (*link && (*link)->group != group) link = &(*link)->next;
    if (!*link) {
        *link = resized(NULL, sizeof **link);
        **link = (struct history){.group = group, .met = start_ticks};
    }
    return *link;
}

static bool holds_all(const char *name, int64_t bytes) {
    static const char *const names[] = {"allreduce", "allgather", "alltoall", "reduce_scatter_block"};
    for (size_t i = 0; bytes && i < sizeof names / sizeof *names; i++)
        if (!strcmp(name, names[i])) return true;
    return !strcmp(name, "barrier");
}

struct sample *new_sample(const char *name, int64_t bytes, uint64_t group) {
    struct sample *sample = resized(NULL, sizeof *sample);
    *sample = (struct sample){.history = history_of(group), .holds_all = holds_all(name, bytes)};
    return sample;
}

// A key is the call's number, scrambled so that no rhythm of the program's shows in the sample. It
// picks a slot, which keeps the call with the largest key.
struct arrival *note_arrival(struct sample *sample, int64_t began, int64_t ticks, int64_t mpi_ticks) {
    struct history *history = sample->history;
    uint32_t key = ++history->calls * 0x9e3779b1;
    key = (key ^ key >> 15) * 0x85ebca6b;
    struct arrival *slot = &sample->arrivals[key >> (32 - SAMPLED_BITS)];
    bool is_sampled = key > slot->key;
    if (is_sampled) {
        int64_t came = began - history->met;
        *slot = (struct arrival){key, came, came - (mpi_ticks - history->mpi_ticks), ticks, ticks};
    }
    if (sample->holds_all) history->met = began + ticks, history->mpi_ticks = mpi_ticks + ticks;
    return is_sampled ? slot : NULL;
}
