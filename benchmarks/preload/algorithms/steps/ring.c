// The algorithm `placed_ring`, an allreduce. The members stand in a ring in the order of their
// places, so it enters each node, switch and group once. A chunk is cut into a piece for each
// member. Each piece goes round once to be summed, and once more to be handed out.
#include "steps.h"

static bool is_allreduce(const struct scheme *scheme, enum pattern pattern) {
    (void)scheme;
    return pattern == TO_ALL;
}

// Returns the piece that this member sends in this round. It received that in the round before.
static struct span piece_in(const struct writer *writer, int round) {
    int members = writer->team->size;
    return span_of((writer->self + 2 * members - round) % members, members);
}

static void write_ring(struct writer *writer) {
    int members = writer->team->size, self = writer->self;
    int next = (self + 1) % members, previous = (self + members - 1) % members;
    int own = add_buffer(writer, WHOLE), sums = add_buffer(writer, WHOLE);

    add_send(writer, INPUT, WHOLE, self);
    add_receive(writer, own, WHOLE, self);
    int held = own;
    for (; writer->round < members - 1; writer->round++, held = sums) {
        struct span arriving = piece_in(writer, writer->round + 1);
        add_send(writer, held, piece_in(writer, writer->round), next);
        add_receive(writer, sums, arriving, previous);
        add_combine(writer, own, arriving, sums);
    }

    add_send(writer, held, piece_in(writer, writer->round), self);
    add_receive(writer, OUTPUT, piece_in(writer, writer->round), self);
    for (; writer->round < 2 * (members - 1); writer->round++) {
        add_send(writer, OUTPUT, piece_in(writer, writer->round), next);
        add_receive(writer, OUTPUT, piece_in(writer, writer->round + 1), previous);
    }
}

const struct algorithm PLACED_RING = {"placed_ring", is_allreduce, write_ring,
                                      .treats_all_alike = true};
