// One rank's part in a collective, as steps that suit any size of message.
//
// Each algorithm of our own is written once, in this folder, and calls no MPI. The selector runs
// its steps, the cost model times them, and tests/algorithms/checker.py proves them right.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum pattern {
    TO_ALL, TO_ROOT, FROM_ROOT, GATHER_BLOCKS, SCATTER_BLOCKS, GATHER_TO_ROOT, SCATTER_FROM_ROOT
};

static inline bool has_blocks_at_root(enum pattern pattern) {
    return pattern == GATHER_TO_ROOT || pattern == SCATTER_FROM_ROOT;
}

static inline bool is_rooted(enum pattern pattern) {
    return pattern == TO_ROOT || pattern == FROM_ROOT || has_blocks_at_root(pattern);
}

static inline bool has_blocks(enum pattern pattern) {
    return pattern == GATHER_BLOCKS || pattern == SCATTER_BLOCKS || has_blocks_at_root(pattern);
}

static inline bool reduces(enum pattern pattern) {
    return pattern == TO_ALL || pattern == TO_ROOT || pattern == SCATTER_BLOCKS;
}

// Who takes part

enum { LEVELS = 4 };  // node, switch, group, and across groups

struct place {
    int group, network_switch, node;
};

// Members are a communicator's ranks sorted by place, so that each node, switch and group is a run.
struct member {
    struct place place;
    int rank;
};

void sort_members(struct member *members, int count);

// Returns the lowest level that joins a member to the one before it.
static inline int level_before(const struct member *member) {
    const struct place *a = &member[-1].place, *b = &member->place;
    if (a->group != b->group) return 3;
    return a->network_switch != b->network_switch ? 2 : a->node != b->node;
}

// An algorithm with its parameters. It ignores those that it does not have.
struct scheme {
    const struct algorithm *algorithm;
    char modes[LEVELS];
    int radix;
    int chunk_bytes;  // of the message, or of each block; 0 for all at once
};

// Returns a scheme with no algorithm if the name is unknown.
struct scheme scheme_of(const char *name, const char *modes, int radix, int chunk_bytes);
bool suits(const struct scheme *scheme, enum pattern pattern);
bool have_same_steps(const struct scheme *a, const struct scheme *b);

// Members that make one kind of call under one scheme.
struct team {
    struct scheme scheme;
    enum pattern pattern;
    const struct member *members;
    int size;
    void *prepared;  // NULL at first; whoever made the team frees it, and may do so at any time
};

// What one member does

struct fraction {
    int above, below;
};

// A part of a chunk. In a pattern of blocks, a chunk holds a slice of every block.
struct span {
    struct fraction start, end;
};

static const struct span WHOLE = {{0, 1}, {1, 1}};

static inline struct span span_of(int part, int parts) {
    return (struct span){{part, parts}, {part + 1, parts}};
}

static inline int64_t cut(struct fraction fraction, int64_t elements) {
    if (fraction.above == fraction.below) return elements;  // a short call would feel the division
    return fraction.above ? elements * fraction.above / fraction.below : 0;
}

// All other buffers are scratch. These two never overlap, and nothing may change the input.
enum { INPUT, OUTPUT };

// A member takes its steps in order. Its messages to a peer meet that peer's receives in order too.
enum action {
    SEND,     // does not wait, so nothing may change the span afterwards
    RECEIVE,  // waits, but the data may arrive at any earlier time, so the span must be unused
    COMBINE,  // reduces the span of `buffer` into that of `onto`
    COPY,     // copies the span of `buffer` into that of `onto`, which must be unused
};

struct step {
    enum action action;
    int buffer;
    struct span span;
    union {
        int peer;  // another member
        int onto;
    };
    int round;  // for the cost model; it never falls, and is equal at both ends of a message
};

static inline bool is_message(const struct step *step) {
    return step->action == SEND || step->action == RECEIVE;
}

struct program {
    int step_count, buffer_count;
    struct step *steps;
    struct span *buffers;  // the span that each holds
};

// Returns false without memory. `self` and `root` are members; only a rooted pattern has a root.
bool write_program(struct program *program, struct team *team, int self, int root);
void free_program(struct program *program);

// Returns the place of this member's block in a chunk. Write a program first.
int block_of(const struct team *team, int member);

// What an algorithm provides and uses

struct writer {
    const struct team *team;
    int self, root;
    struct program *program;
    int round;  // of the steps that are added next
    bool failed;
};

struct algorithm {
    const char *name;
    bool (*suits)(const struct scheme *scheme, enum pattern pattern);
    void (*write)(struct writer *writer);
    // Optional. Returns what all members' programs share, from malloc.
    void *(*prepare)(const struct team *team);
    // Optional. Without it, blocks are in the order of the members.
    int (*block_of)(const struct team *team, int member);
    // Whether all members have as many messages and as much scratch. More chunks may then fly.
    bool treats_all_alike;
    // Whether short messages within a node go through shared memory, in a call of one chunk.
    bool uses_window;
};

// Returns the number of a new scratch buffer.
int add_buffer(struct writer *writer, struct span span);
void add_send(struct writer *writer, int buffer, struct span span, int target);
void add_receive(struct writer *writer, int buffer, struct span span, int source);
void add_combine(struct writer *writer, int buffer, struct span span, int onto);
void add_copy(struct writer *writer, int buffer, struct span span, int onto);
// Receives into a new buffer, and combines that into `onto`.
void add_summand(struct writer *writer, int onto, struct span span, int source);
