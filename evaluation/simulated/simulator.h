// What all ranks share. SimGrid gives each rank its own copy of the program's globals.
#pragma once
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct simulator {
    double seconds_per_summed_byte;
    bool skips_payloads;  // their pages are then never touched, which saves time and memory
    int finished_ranks;
    bool is_wrong;
};

extern struct simulator simulator;

// Call it once, before the first timed message.
void queue_messages(void);

#ifdef __cplusplus
}
#endif
