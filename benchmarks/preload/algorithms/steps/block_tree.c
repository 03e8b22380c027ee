// What `levels` does for a gather or a scatter. One member leads each unit, and passes all the
// unit's blocks on in one message. The root leads every unit that it is in.
#include "block_tree.h"

struct walk {
    struct writer *writer;
    int buffer;  // holds the blocks of the largest unit that this member leads
};

static int leader_of(const struct unit *unit) { return holder_of(unit, 0); }

static struct span blocks_of(const struct writer *writer, const struct unit *unit) {
    int members = writer->team->size;
    return (struct span){{unit->first, members}, {unit->first + unit->size, members}};
}

// Adds this member's messages between the unit's leader and those of its other children.
static void meet(const struct walk *walk, const struct unit *unit, int round) {
    struct writer *writer = walk->writer;
    const struct unit *own = child_with(unit, writer->self);
    bool gathers = writer->team->pattern == GATHER_TO_ROOT;
    writer->round = round;
    if (leader_of(own) != writer->self) return;
    if (leader_of(unit) != writer->self) {
        (gathers ? add_send : add_receive)(writer, walk->buffer, blocks_of(writer, own), leader_of(unit));
        return;
    }
    // Where levels are merged, the next children are the nearest. They come last in a scatter.
    for (int turn = 1; turn < unit->fan; turn++) {
        const struct unit *child = unit->children + (unit->lead + (gathers ? turn : unit->fan - turn)) % unit->fan;
        (gathers ? add_receive : add_send)(writer, walk->buffer, blocks_of(writer, child), leader_of(child));
    }
}

static void gather(const struct walk *walk, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    gather(walk, child_with(unit, walk->writer->self), depth + 1);
    meet(walk, unit, MOST_DEPTH - depth);
}

static void scatter(const struct walk *walk, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    meet(walk, unit, depth);
    scatter(walk, child_with(unit, walk->writer->self), depth + 1);
}

void write_block_tree(struct writer *writer, const struct unit *all) {
    bool gathers = writer->team->pattern == GATHER_TO_ROOT;
    const struct unit *led = all;
    while (leader_of(led) != writer->self) led = child_with(led, writer->self);
    struct walk walk = {writer, led == all  ? (gathers ? OUTPUT : INPUT)
                                : !led->fan ? (gathers ? INPUT : OUTPUT)
                                            : add_buffer(writer, blocks_of(writer, led))};
    struct span own = span_of(writer->self, writer->team->size);
    if (gathers) {
        add_copy(writer, INPUT, own, walk.buffer);
        gather(&walk, all, 0);
    } else {
        scatter(&walk, all, 0);
        add_copy(writer, walk.buffer, own, OUTPUT);
    }
}
