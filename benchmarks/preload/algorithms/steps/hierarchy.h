// Members as nested units, and which of a unit's members hold its data.
#pragma once
#include "steps.h"

enum { MOST_DEPTH = 31 * LEVELS };  // each level nests at most 31 times

// How a unit's children combine their data. A unit with more children than the radix nests further.
enum mode {
    MERGE = 'm',     // they do not: they count as children of the level above
    TREE = 't',      // the holders of one child, the lead, hold it for all
    SPLIT = 's',     // the holders of all children hold an equal share each
    EXCHANGE = 'e',  // each child keeps a copy; only for allreduce, and then at all levels above
};

struct unit {
    int first, size;  // its members
    int holders;      // so many of them hold an equal share of its data each
    int copies;       // of that data: 1, except under EXCHANGE
    int full_rounds;  // of dealing shares: the fewest holders that any child has
    int fan, lead;
    enum mode mode;
    struct unit *children;
};

// The unit of all members, to be freed with free(). NULL without memory.
struct unit *nest(const struct member *members, int count, const struct scheme *scheme);

// Makes the children with this member lead their units, or undoes that.
void set_root(struct unit *unit, int member, bool leads);

static inline bool contains(const struct unit *unit, int member) {
    return unit->first <= member && member < unit->first + unit->size;
}

struct unit *child_with(const struct unit *unit, int member);

// The member with this share, and the share of a member, which is -1 if it holds none.
int holder_of(const struct unit *unit, int share);
int share_of(const struct unit *unit, int member);

// The unit that holds this copy, and the copy that a member helps to hold.
const struct unit *keeper_of(const struct unit *unit, int copy);
int copy_of(const struct unit *unit, int member);
