// One rank's part in a collective, whatever the message's size. No MPI.
// algorithms/hierarchical/schedule.py mirrors this for the cost model.
#pragma once
#include <stdint.h>

#include "hierarchy.h"

enum pattern { TO_ALL, TO_ROOT, FROM_ROOT, GATHER_BLOCKS, SCATTER_BLOCKS };

static inline bool is_rooted(enum pattern pattern) {
    return pattern == TO_ROOT || pattern == FROM_ROOT;
}

static inline bool has_blocks(enum pattern pattern) {
    return pattern == GATHER_BLOCKS || pattern == SCATTER_BLOCKS;
}

bool suits(const struct scheme *scheme, enum pattern pattern);

// Every step's tag is below COPY_TAG, since each level nests at most 31 times.
enum { COPY_TAG = 255, TAGS };

struct fraction {
    int above, below;
};

// A part of a chunk.
struct span {
    struct fraction start, end;
};

struct transfer {
    int peer;  // a member, which may be this one
    int row;   // where it arrives; -1 for a send
    struct span span;
};

// The rank sends from what it holds, and receives rows. Their reduction is what it holds next.
struct step {
    int tag, rows;  // with no rows, it keeps what it holds
    struct span span;  // of each row
    int first, sends, receives;  // its transfers, in this order
};

struct program {
    struct span input;
    int step_count, transfer_count;
    int output_step;  // its one row is the result; -1 if the rank gets none
    struct step *steps;
    struct transfer *transfers;
};

// False without memory. `root` counts only in a rooted pattern.
bool write_program(struct program *program, struct unit *all, enum pattern pattern, int self,
                   int root);
void free_program(struct program *program);

static inline int64_t cut(struct fraction fraction, int64_t elements) {
    return elements * fraction.above / fraction.below;
}
