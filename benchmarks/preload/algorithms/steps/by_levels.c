// The algorithm `levels`: it goes up through the units, or down, or both. Each round hands the data
// from the holders of some units to the holders of others, so a byte enters or leaves a unit once.
#include <stdlib.h>

#include "block_tree.h"

enum { NO_BUFFER = -1 };

// In each round, the member sends from what it holds, and takes a row from one unit or several.
// Their reduction is what it holds next.
struct walk {
    struct writer *writer;
    enum pattern pattern;
    int self, root;
    int held;
    int next;  // the buffer for this round's result, or NO_BUFFER before its first row
    bool is_final;  // whether that result is a part of the member's output
};

static bool modes_suit(const struct scheme *scheme, enum pattern pattern) {
    bool exchanges = false;
    for (int level = 0; level < LEVELS; level++) {
        char mode = scheme->modes[level];
        bool may_lead = !has_blocks(pattern) || is_rooted(pattern);
        bool is_allowed = mode == MERGE      ? level < LEVELS - 1
                          : mode == EXCHANGE ? pattern == TO_ALL
                          : mode == TREE     ? !exchanges && may_lead
                                             : !exchanges && mode == SPLIT && !has_blocks_at_root(pattern);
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

static bool has_output(const struct walk *walk) {
    return !is_rooted(walk->pattern) || (walk->self == walk->root) == (walk->pattern == TO_ROOT);
}

// Says whether the member keeps its share of this unit's result all the way down.
static bool keeps_its_share(const struct walk *walk, const struct unit *unit) {
    if (!unit->fan || walk->pattern == SCATTER_BLOCKS) return true;
    const struct unit *own = child_with(unit, walk->self);
    if (unit->mode != EXCHANGE) {
        struct span inner = span_of(share_of(unit, walk->self), unit->holders);
        struct span outer = span_of(share_of(own, walk->self), own->holders);
        if (is_less(inner.start, outer.start) || is_less(outer.end, inner.end)) return false;
    }
    return keeps_its_share(walk, own);
}

// A part of this member's share that one holder of another unit has too.
struct overlap {
    struct span span;
    int share, peer;
};

// Moves on to the next overlap, or to the first if the share is -1. Returns false after the last.
static bool next_overlap(struct overlap *both, struct span mine, const struct unit *other) {
    both->share = both->share < 0 ? cut(mine.start, other->holders) : both->share + 1;
    both->span = span_of(both->share, other->holders);
    if (!is_less(both->span.start, mine.end)) return false;
    if (is_less(both->span.start, mine.start)) both->span.start = mine.start;
    if (is_less(mine.end, both->span.end)) both->span.end = mine.end;
    both->peer = holder_of(other, both->share);
    return true;
}

// Sends this member's share of `own` to the holders of `other`.
static void give(struct walk *walk, const struct unit *own, const struct unit *other) {
    int share = share_of(own, walk->self);
    struct span mine = span_of(share, own->holders);
    for (struct overlap both = {.share = -1}; share >= 0 && next_overlap(&both, mine, other);)
        if (both.peer != walk->self && !has_everything(walk, both.peer))
            add_send(walk->writer, walk->held, both.span, both.peer);
}

// Takes a row of this member's share of `own` from the holders of `other`.
static void take(struct walk *walk, const struct unit *own, const struct unit *other,
                 bool is_only_row) {
    struct writer *writer = walk->writer;
    int share = share_of(own, walk->self);
    if (share < 0 || has_everything(walk, walk->self)) return;
    struct span mine = span_of(share, own->holders);
    // A row that is here already stays where it is.
    if (is_only_row && own->holders == other->holders && share_of(other, walk->self) == share) return;
    bool is_first = walk->next == NO_BUFFER;
    if (is_first) walk->next = walk->is_final ? OUTPUT : add_buffer(writer, mine);
    for (struct overlap both = {.share = -1}; next_overlap(&both, mine, other);) {
        if (both.peer == walk->self)
            (is_first ? add_copy : add_combine)(writer, walk->held, both.span, walk->next);
        else (is_first ? add_receive : add_summand)(writer, walk->next, both.span, both.peer);
    }
}

static int compare_rounds(const void *left, const void *right) {
    return ((const struct step *)left)->round - ((const struct step *)right)->round;
}

// Orders the latest steps. Each member first sends to the peer after itself, so that not all send to
// the same one at once. It therefore hears first from the one before itself. Sums keep their order.
static void stagger(const struct walk *walk, int first_step) {
    struct writer *writer = walk->writer;
    int members = writer->team->size, count = writer->program->step_count - first_step;
    if (count < 2) return;
    struct step *steps = writer->program->steps + first_step;
    for (int i = 0; i < count; i++) {
        int ahead = (steps[i].peer - walk->self + members) % members;
        int turns[] = {[SEND] = ahead, [COPY] = members, [RECEIVE] = 2 * members - ahead,
                       [COMBINE] = 2 * members + i};
        steps[i].round = turns[steps[i].action];
    }
    qsort(steps, count, sizeof *steps, compare_rounds);
    for (int i = 0; i < count; i++) steps[i].round = writer->round;
}

// Rows are summed as they arrive. The member's own comes second, which spares copying it.
static void go_up(struct walk *walk, const struct unit *unit, const struct unit *own) {
    int first_step = walk->writer->program->step_count;
    if (walk->pattern != FROM_ROOT || contains(own, walk->root)) give(walk, own, unit);
    stagger(walk, first_step);
    if (walk->pattern == FROM_ROOT) {
        if (contains(unit, walk->root)) take(walk, unit, child_with(unit, walk->root), true);
        return;
    }
    for (int row = 0; row < unit->fan; row++) {
        int behind = row < 2 ? 1 - row : row;
        int child = (own - unit->children + unit->fan - behind) % unit->fan;
        take(walk, unit, unit->children + child, false);
    }
}

static void go_down(struct walk *walk, const struct unit *unit, const struct unit *own) {
    bool all_get = walk->pattern != TO_ROOT;
    int first_step = walk->writer->program->step_count;
    for (const struct unit *child = unit->children; child < unit->children + unit->fan; child++)
        if (all_get || contains(child, walk->root)) give(walk, unit, child);
    if (all_get || contains(own, walk->root)) take(walk, own, unit, true);
    stagger(walk, first_step);
}

// Every copy gets a row from each child, in the same order, so all compute the same bits.
static void exchange(struct walk *walk, const struct unit *unit, const struct unit *own) {
    int copy = copy_of(own, walk->self), first_step = walk->writer->program->step_count;
    const struct unit *keeper = keeper_of(own, copy), *children = unit->children;
    for (int i = 0; i < unit->fan; i++)
        for (int other = copy; other < children[i].copies; other += own->copies)
            give(walk, keeper, keeper_of(children + i, other));
    for (int i = 0; i < unit->fan; i++)
        take(walk, keeper, keeper_of(children + i, copy % children[i].copies), false);
    stagger(walk, first_step);
}

static void begin_round(struct walk *walk, int round, bool is_final) {
    walk->writer->round = round;
    walk->is_final = is_final && has_output(walk);
    walk->next = NO_BUFFER;
}

static void end_round(struct walk *walk) {
    if (walk->next != NO_BUFFER) walk->held = walk->next;
}

static void ascend(struct walk *walk, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    const struct unit *own = child_with(unit, walk->self);
    ascend(walk, own, depth + 1);
    begin_round(walk, MOST_DEPTH - depth, !depth && keeps_its_share(walk, unit));
    (unit->mode == EXCHANGE ? exchange : go_up)(walk, unit, own);
    end_round(walk);
}

static void descend(struct walk *walk, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    const struct unit *own = child_with(unit, walk->self);
    begin_round(walk, MOST_DEPTH + 1 + depth, keeps_its_share(walk, own));
    if (unit->mode != EXCHANGE) go_down(walk, unit, own);
    end_round(walk);
    descend(walk, own, depth + 1);
}

static void write_walk(struct writer *writer, const struct unit *all) {
    enum pattern pattern = writer->team->pattern;
    struct walk walk = {writer, pattern, writer->self, writer->root, .held = INPUT};
    if (pattern != GATHER_BLOCKS) ascend(&walk, all, 0);
    if (pattern != SCATTER_BLOCKS) descend(&walk, all, 0);
    if (has_output(&walk)) add_copy(writer, walk.held, writer->program->buffers[OUTPUT], OUTPUT);
}

static void write_steps(struct writer *writer) {
    struct unit *all = writer->team->prepared;
    enum pattern pattern = writer->team->pattern;
    if (is_rooted(pattern)) set_root(all, writer->root, true);
    (has_blocks_at_root(pattern) ? write_block_tree : write_walk)(writer, all);
    if (is_rooted(pattern)) set_root(all, writer->root, false);
}

static void *nest_team(const struct team *team) {
    return nest(team->members, team->size, &team->scheme);
}

static int share_in_team(const struct team *team, int member) {
    return is_rooted(team->pattern) ? member : share_of(team->prepared, member);
}

const struct algorithm BY_LEVELS = {"levels", modes_suit, write_steps, nest_team, share_in_team,
                                    .treats_all_alike = false};
const struct algorithm SHARED_LEVELS = {"shared_levels", modes_suit, write_steps, nest_team,
                                        share_in_team, .uses_window = true};
