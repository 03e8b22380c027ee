// A communicator's ranks as nested units, and which of a unit's ranks hold its data. No MPI.
// algorithms/hierarchical/units.py mirrors this for the cost model.
#pragma once
#include <stdbool.h>

// How a unit's children combine their data: in a node, a switch, a group, and across groups.
enum { LEVELS = 4 };
enum mode {
    MERGE = 'm',     // they do not: they count as children of the level above
    TREE = 't',      // the holders of one child, the lead, hold it for all
    SPLIT = 's',     // the holders of all children hold an equal share each
    EXCHANGE = 'e',  // each child keeps a copy; only for allreduce, and then at all levels above
};

struct scheme {
    char modes[LEVELS];
    int radix;        // a unit with more children is nested further
    int chunk_bytes;  // of the message, or of each block; 0 for all at once
};

struct place {
    int group, network_switch, node;
};

// Members are sorted by place, so that each unit is a run of them.
struct member {
    struct place place;
    int rank;
};

struct unit {
    int first, size;  // its members
    int holders;      // so many of them hold an equal share of its data each
    int copies;       // of that data: 1, except under EXCHANGE
    int fan, lead;
    enum mode mode;
    struct unit *children;
};

void sort_members(struct member *members, int count);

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
