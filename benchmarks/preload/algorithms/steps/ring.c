// The algorithm `placed_ring`. The members stand in a ring in the order of their places, so it
// enters each node, switch and group once. A chunk is cut into a piece for each member. Each piece
// goes round once to be summed, ending at its member, and once from there to be handed out.
#include "steps.h"

static bool has_no_root(const struct scheme *scheme, enum pattern pattern) {
    (void)scheme;
    return !is_rooted(pattern);
}

// Returns the piece of the member that stands so many places behind this one.
static struct span piece_behind(const struct writer *writer, int places) {
    int members = writer->team->size;
    return span_of((writer->self + members - places) % members, members);
}

static void write_ring(struct writer *writer) {
    enum pattern pattern = writer->team->pattern;
    int members = writer->team->size, self = writer->self, held = INPUT;
    int next = (self + 1) % members, previous = (self + members - 1) % members;
    int sums = reduces(pattern) ? add_buffer(writer, WHOLE) : OUTPUT;

    for (int places = 1; places < members && reduces(pattern); places++, writer->round++) {
        add_send(writer, held, piece_behind(writer, places), next);
        held = places == members - 1 ? OUTPUT : sums;
        add_receive(writer, held, piece_behind(writer, places + 1), previous);
        add_combine(writer, INPUT, piece_behind(writer, places + 1), held);
    }
    for (int places = 0; places < members - 1 && pattern != SCATTER_BLOCKS;
         places++, writer->round++) {
        add_send(writer, places ? OUTPUT : held, piece_behind(writer, places), next);
        add_receive(writer, OUTPUT, piece_behind(writer, places + 1), previous);
    }
    add_copy(writer, held, piece_behind(writer, 0), OUTPUT);
}

const struct algorithm PLACED_RING = {"placed_ring", has_no_root, write_ring,
                                      .treats_all_alike = true};
