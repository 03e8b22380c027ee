// What ledger.c has seen the selector do.
#pragma once

struct ledger {
    long allocations, held_bytes;
    long touches;                // of the watched buffers, by other means than a message
    const char *watched[2][2];  // each one's start and end
};
