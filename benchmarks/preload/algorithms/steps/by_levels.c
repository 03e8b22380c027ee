// The algorithm `levels`: it goes up through the units, or down, or both. Each round hands the data
// from the holders of some units to the holders of others, so a byte enters or leaves a unit once.
#include <stdlib.h>

#include "hierarchy.h"

enum { MOST_DEPTH = 31 * LEVELS };  // each level nests at most 31 times

// In each round, the member sends from what it holds, and receives rows into new buffers. Their
// reduction is what it holds next.
struct walk {
    struct writer *writer;
    enum pattern pattern;
    int self, root;
    int held;
    bool holds_a_sum;
    int first_step, first_row;  // of this round
};

static bool modes_suit(const struct scheme *scheme, enum pattern pattern) {
    bool exchanges = false;
    for (int level = 0; level < LEVELS; level++) {
        char mode = scheme->modes[level];
        bool is_allowed = mode == MERGE      ? level < LEVELS - 1
                          : mode == EXCHANGE ? pattern == TO_ALL
                          : mode == TREE     ? !exchanges && !has_blocks(pattern)
                                             : !exchanges && mode == SPLIT;
        if (!is_allowed) return false;
        exchanges |= mode == EXCHANGE;
    }
    return scheme->radix >= 2;
}

static bool is_less(struct fraction a, struct fraction b) {
    return (int64_t)a.above * b.below < (int64_t)b.above * a.below;
}

// A broadcast's root has everything, and its buffer is not ours to write.
static bool has_everything(const struct walk *walk, int member) {
    return walk->pattern == FROM_ROOT && member == walk->root;
}

// Adds a message with each holder of `other` whose share overlaps this member's share of `own`.
static void meet(struct walk *walk, enum action action, const struct unit *own, int share,
                 const struct unit *other) {
    if (share < 0 || (action == RECEIVE && has_everything(walk, walk->self))) return;
    struct span mine = span_of(share, own->holders);
    int buffer = action == SEND ? walk->held : add_buffer(walk->writer, mine);
    for (int i = cut(mine.start, other->holders); i < other->holders; i++) {
        struct span both = span_of(i, other->holders);
        if (!is_less(both.start, mine.end)) break;
        if (is_less(both.start, mine.start)) both.start = mine.start;
        if (is_less(mine.end, both.end)) both.end = mine.end;
        int peer = holder_of(other, i);
        if (action == RECEIVE) add_receive(walk->writer, buffer, both, peer);
        else if (!has_everything(walk, peer)) add_send(walk->writer, buffer, both, peer);
    }
}

static int compare_peers(const void *left, const void *right) {
    return ((const struct step *)left)->peer - ((const struct step *)right)->peer;
}

// Each member starts with the peer after itself, so that not all send to the same one at once.
static void stagger(const struct walk *walk, struct step *sends, int count) {
    int members = walk->writer->team->size;
    for (int i = 0; i < count; i++) sends[i].peer += members * (sends[i].peer <= walk->self);
    qsort(sends, count, sizeof *sends, compare_peers);
    for (int i = 0; i < count; i++) sends[i].peer %= members;
}

static void begin_round(struct walk *walk, int round) {
    walk->writer->round = round;
    walk->first_step = walk->writer->program->step_count;
    walk->first_row = walk->writer->program->buffer_count;
}

static void end_round(struct walk *walk) {
    struct program *program = walk->writer->program;
    int count = program->step_count - walk->first_step, sends = 0;
    if (walk->writer->failed || !count) return;
    struct step *steps = program->steps + walk->first_step;
    while (sends < count && steps[sends].action == SEND) sends++;
    stagger(walk, steps, sends);
    if (sends == count) return;
    // What would only be copied from this member to itself stays where it is.
    if (sends == count - 1 && steps[sends].peer == walk->self) {
        program->step_count -= 2;
        program->buffer_count--;
        return;
    }
    walk->held = program->buffer_count - 1;
    walk->holds_a_sum = walk->held > walk->first_row;
    for (int row = walk->held - 1; row >= walk->first_row; row--)
        add_combine(walk->writer, row, program->buffers[row], walk->held);
}

static void go_up(struct walk *walk, const struct unit *unit, const struct unit *own) {
    bool all_give = walk->pattern != FROM_ROOT;
    int share = share_of(unit, walk->self);
    if (all_give || contains(own, walk->root)) meet(walk, SEND, own, share_of(own, walk->self), unit);
    for (const struct unit *child = unit->children; child < unit->children + unit->fan; child++)
        if (all_give || contains(child, walk->root)) meet(walk, RECEIVE, unit, share, child);
}

static void go_down(struct walk *walk, const struct unit *unit, const struct unit *own) {
    bool all_get = walk->pattern != TO_ROOT;
    int share = share_of(unit, walk->self);
    for (const struct unit *child = unit->children; child < unit->children + unit->fan; child++)
        if (all_get || contains(child, walk->root)) meet(walk, SEND, unit, share, child);
    if (all_get || contains(own, walk->root))
        meet(walk, RECEIVE, own, share_of(own, walk->self), unit);
}

// Every copy gets a row from each child, in the same order, so all compute the same bits.
static void exchange(struct walk *walk, const struct unit *unit, const struct unit *own) {
    int copy = copy_of(own, walk->self);
    const struct unit *keeper = keeper_of(own, copy), *children = unit->children;
    int share = share_of(keeper, walk->self);
    for (int i = 0; i < unit->fan; i++)
        for (int other = copy; other < children[i].copies; other += own->copies)
            meet(walk, SEND, keeper, share, keeper_of(children + i, other));
    for (int i = 0; i < unit->fan; i++)
        meet(walk, RECEIVE, keeper, share, keeper_of(children + i, copy % children[i].copies));
}

static void ascend(struct walk *walk, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    const struct unit *own = child_with(unit, walk->self);
    ascend(walk, own, depth + 1);
    begin_round(walk, MOST_DEPTH - depth);
    (unit->mode == EXCHANGE ? exchange : go_up)(walk, unit, own);
    end_round(walk);
}

static void descend(struct walk *walk, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    const struct unit *own = child_with(unit, walk->self);
    begin_round(walk, MOST_DEPTH + 1 + depth);
    if (unit->mode != EXCHANGE) go_down(walk, unit, own);
    end_round(walk);
    descend(walk, own, depth + 1);
}

// The last row can arrive straight in the output, unless others are reduced into it.
static void deliver(struct walk *walk) {
    struct program *program = walk->writer->program;
    if (walk->held == INPUT || walk->holds_a_sum) {
        add_send(walk->writer, walk->held, program->buffers[OUTPUT], walk->self);
        add_receive(walk->writer, OUTPUT, program->buffers[OUTPUT], walk->self);
        return;
    }
    for (int i = 0; i < program->step_count; i++)
        if (program->steps[i].buffer == walk->held) program->steps[i].buffer = OUTPUT;
    program->buffer_count--;
}

static void write_steps(struct writer *writer) {
    struct unit *all = writer->team->prepared;
    enum pattern pattern = writer->team->pattern;
    struct walk walk = {writer, pattern, writer->self, writer->root, .held = INPUT};
    if (is_rooted(pattern)) set_root(all, walk.root, true);
    if (pattern != GATHER_BLOCKS) ascend(&walk, all, 0);
    if (pattern != SCATTER_BLOCKS) descend(&walk, all, 0);
    if (is_rooted(pattern)) set_root(all, walk.root, false);
    if (!is_rooted(pattern) || (walk.self == walk.root) == (pattern == TO_ROOT)) deliver(&walk);
}

static void *nest_team(const struct team *team) {
    return nest(team->members, team->size, &team->scheme);
}

static int share_in_team(const struct team *team, int member) {
    return share_of(team->prepared, member);
}

const struct algorithm BY_LEVELS = {"levels", modes_suit, write_steps, nest_team, share_in_team,
                                    .treats_all_alike = false};
