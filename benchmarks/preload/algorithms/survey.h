// Who a communicator's ranks are and where they sit. That grows with the job, so the process keeps
// it only for the few communicators that last needed it. One thread at a time may call these.
#pragma once
#include "communicator.h"

struct survey {
    long serial;  // of its communicator
    int size;
    int nodes, ppn;  // 0 with a process of another world
    uint32_t hash;   // of its ranks in the world
    struct member *members;
    int *member_of, *world_rank_of;  // by rank
    struct kept_team *teams;
};

void start_surveys(const struct place *world_places);
void stop_surveys(void);

// Each returns NULL without memory, and what it returns lasts until the next survey. They send no
// message, so a program that makes many communicators waits for none.
struct survey *survey_of(const struct communicator *own);
struct team *team_of(struct survey *survey, enum pattern pattern, const struct scheme *scheme);
