#include "hierarchy.h"

#include <stdlib.h>

// The fewest children that need no more tiers than the radix does.
static int least_fan(int parts, int radix) {
    int tiers = 0;
    for (int64_t reach = 1; reach < parts; reach *= radix) tiers++;
    for (int fan = 2;; fan++) {
        int64_t reach = 1;
        for (int tier = 0; tier < tiers && reach < parts; tier++) reach *= fan;
        if (reach >= parts) return fan;
    }
}

// Equal children have equal shares and so need fewer messages, which is worth a few more children.
static int even_fan(int parts, int radix) {
    int least = least_fan(parts, radix);
    for (int fan = least; fan <= radix && fan < 2 * least; fan++)
        if (parts % fan == 0) return fan;
    return least;
}

static void count_holders(struct unit *unit) {
    int holders = 0, copies = 0;
    unit->full_rounds = unit->size;
    for (int i = 0; i < unit->fan; i++) {
        if (unit->children[i].holders < unit->full_rounds)
            unit->full_rounds = unit->children[i].holders;
        holders += unit->children[i].holders;
        copies += unit->children[i].copies;
    }
    unit->holders = unit->mode == TREE ? unit->children[unit->lead].holders : holders;
    unit->copies = unit->mode == EXCHANGE ? copies : 1;
}

// Gives a run of members its children, taken from `spare`. Returns what is left of those.
static struct unit *divide(struct unit *unit, int level, const struct member *members,
                           const struct scheme *scheme, struct unit *spare) {
    unit->holders = unit->copies = 1;
    if (unit->size == 1) return spare;
    int below = level - 1, parts = 1, end = unit->first + unit->size;
    while (below >= 0 && scheme->modes[below] == MERGE) below--;
    for (int i = unit->first + 1; i < end; i++) parts += level_before(members + i) > below;
    if (parts == 1) return divide(unit, below, members, scheme, spare);

    unit->mode = scheme->modes[level];
    unit->fan = (unit->mode == TREE ? least_fan : even_fan)(parts, scheme->radix);
    unit->children = spare;
    spare += unit->fan;
    for (int i = unit->first, part = 0; i < end; i++) {
        part += i > unit->first && level_before(members + i) > below;
        struct unit *child = unit->children + (int64_t)part * unit->fan / parts;
        if (!child->size++) child->first = i;
    }
    for (int i = 0; i < unit->fan; i++)
        spare = divide(unit->children + i, level, members, scheme, spare);
    count_holders(unit);
    return spare;
}

struct unit *nest(const struct member *members, int count, const struct scheme *scheme) {
    struct unit *all = calloc(2 * (size_t)count, sizeof *all);
    if (!all) return NULL;
    all->size = count;
    divide(all, LEVELS - 1, members, scheme, all + 1);
    return all;
}

struct unit *child_with(const struct unit *unit, int member) {
    struct unit *child = unit->children;
    while (!contains(child, member)) child++;
    return child;
}

void set_root(struct unit *unit, int member, bool leads) {
    if (!unit->fan) return;
    struct unit *child = child_with(unit, member);
    set_root(child, member, leads);
    unit->lead = leads ? child - unit->children : 0;
    count_holders(unit);
}

// A split deals its shares round the children, like cards. Among equal children, each holder so
// keeps a part of what it had; among unequal ones, the rest moves within a child, on faster links.
static int dealt_in(const struct unit *unit, int rounds) {
    int dealt = 0;
    for (const struct unit *child = unit->children; child < unit->children + unit->fan; child++)
        dealt += child->holders < rounds ? child->holders : rounds;
    return dealt;
}

int holder_of(const struct unit *unit, int share) {
    if (!unit->fan) return unit->first;
    if (unit->mode == TREE) return holder_of(unit->children + unit->lead, share);
    int round = share / unit->fan;
    if (round < unit->full_rounds) return holder_of(unit->children + share % unit->fan, round);
    for (int beyond = share + 1; beyond - round > 1;) {
        int middle = (round + beyond) / 2;
        if (dealt_in(unit, middle) <= share) round = middle;
        else beyond = middle;
    }
    const struct unit *child = unit->children;
    for (int turn = share - dealt_in(unit, round); child->holders <= round || turn--;) child++;
    return holder_of(child, round);
}

int share_of(const struct unit *unit, int member) {
    if (!contains(unit, member)) return -1;
    if (!unit->fan) return 0;
    if (unit->mode == TREE) return share_of(unit->children + unit->lead, member);
    const struct unit *own = child_with(unit, member);
    int round = share_of(own, member);
    if (round < 0) return -1;
    if (round < unit->full_rounds) return round * unit->fan + (own - unit->children);
    int share = dealt_in(unit, round);
    for (const struct unit *child = unit->children; child < own; child++)
        share += child->holders > round;
    return share;
}

const struct unit *keeper_of(const struct unit *unit, int copy) {
    if (unit->mode != EXCHANGE) return unit;
    const struct unit *child = unit->children;
    for (; copy >= child->copies; child++) copy -= child->copies;
    return keeper_of(child, copy);
}

int copy_of(const struct unit *unit, int member) {
    if (unit->mode != EXCHANGE) return 0;
    const struct unit *child = unit->children;
    int before = 0;
    for (; !contains(child, member); child++) before += child->copies;
    return before + copy_of(child, member);
}
