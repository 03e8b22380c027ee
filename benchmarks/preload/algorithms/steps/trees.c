// The algorithms `disjoint_trees` and `placed_chain`, for long messages. A chunk is cut into k
// parts, and each takes its own tree through the nodes, with k children to a parent. A node is a
// parent in only one of the trees, so it sends a chunk once and receives it once. A chain is the
// case of k = 1.
//
// Nodes stand in the order of their places, and a subtree is a run of them. Within a node, each
// part has its own rank, which passes it on in the same way. A reduction goes up the trees.
#include <stdlib.h>

#include "steps.h"

enum { MOST_PARTS = 4, NOBODY = -1 };

struct nodes {
    int count;
    int first[];  // each one's first member, and then the number of members
};

// Where someone stands in one tree.
struct links {
    int parent, depth, fan;
    int children[2 * MOST_PARTS];
};

// One tree over those who follow the source, numbered from 0. They form cells of k, and each cell
// has a parent for every tree. The last leaf serves those that are left over.
struct tree {
    int k, part, followers;
};

// A subtree: a run of cells, whose first has its top, and a run of leaves.
struct branch {
    int first_cell, cells, first_leaf;
};

static int leaves_in(const struct tree *tree, int cells) { return cells * (tree->k - 1) + 1; }

static int top_of(const struct tree *tree, struct branch branch) {
    int k = tree->k, cells = tree->followers / k, left_over = tree->followers % k;
    if (branch.cells) return branch.first_cell * k + tree->part;
    if (branch.first_leaf == cells * (k - 1))
        return left_over ? cells * k + tree->part % left_over : NOBODY;
    int in_cell = branch.first_leaf % (k - 1);
    return branch.first_leaf / (k - 1) * k + in_cell + (in_cell >= tree->part);
}

static bool holds(const struct tree *tree, struct branch branch, int follower) {
    int k = tree->k, cell = follower / k;
    int in_cell = cell < tree->followers / k ? follower % k : NOBODY;
    if (in_cell == tree->part)
        return branch.first_cell <= cell && cell < branch.first_cell + branch.cells;
    int leaf = cell * (k - 1) + (in_cell == NOBODY ? 0 : in_cell - (in_cell > tree->part));
    return branch.first_leaf <= leaf && leaf < branch.first_leaf + leaves_in(tree, branch.cells);
}

static void divide(const struct tree *tree, struct branch branch,
                   struct branch children[MOST_PARTS]) {
    int cell = branch.first_cell + 1, leaf = branch.first_leaf;
    for (int i = 0; i < tree->k; i++) {
        int cells = (branch.cells - 1 + tree->k - 1 - i) / tree->k;
        children[i] = (struct branch){cell, cells, leaf};
        cell += cells, leaf += leaves_in(tree, cells);
    }
}

static void add_child(struct links *links, int child) {
    if (child != NOBODY) links->children[links->fan++] = child;
}

// Returns the links of a follower, or of the source, which is NOBODY here.
static struct links links_of(const struct tree *tree, int follower) {
    struct branch branch = {0, tree->followers / tree->k, 0}, children[MOST_PARTS];
    struct links links = {NOBODY, .depth = follower != NOBODY};
    if (follower == NOBODY) return add_child(&links, top_of(tree, branch)), links;
    for (int top; (top = top_of(tree, branch)) != follower;) {
        links.parent = top, links.depth++;
        if (!branch.cells) return links;
        divide(tree, branch, children);
        int i = 0;
        while (!holds(tree, children[i], follower)) i++;
        branch = children[i];
    }
    if (branch.cells) divide(tree, branch, children);
    for (int i = 0; i < tree->k && branch.cells; i++) add_child(&links, top_of(tree, children[i]));
    int in_cells = tree->followers / tree->k * tree->k;
    for (int other = in_cells; follower >= in_cells && other < tree->followers; other++)
        if (other != follower) add_child(&links, other);
    return links;
}

// Returns the links of one of `count` who stand in a circle, in which the source is anyone.
static struct links links_from(int source, int self, int count, int k, int part) {
    struct links links =
        links_of(&(struct tree){k, part, count - 1}, (self - source + count) % count - 1);
    links.parent = (source + 1 + links.parent) % count;
    for (int i = 0; i < links.fan; i++) links.children[i] = (source + 1 + links.children[i]) % count;
    return links;
}

static void *list_nodes(const struct team *team) {
    struct nodes *nodes = calloc(1, sizeof *nodes + (team->size + 1) * sizeof(int));
    if (!nodes) return NULL;
    for (int i = 1; i <= team->size; i++)
        if (i == team->size || level_before(team->members + i)) nodes->first[++nodes->count] = i;
    return nodes;
}

static int node_with(const struct nodes *nodes, int member) {
    int node = 0;
    for (int beyond = nodes->count; beyond - node > 1;) {
        int middle = (node + beyond) / 2;
        if (nodes->first[middle] <= member) node = middle;
        else beyond = middle;
    }
    return node;
}

// Returns the member through which a part enters and leaves a node.
static int gate_of(const struct writer *writer, int node, int part) {
    const struct nodes *nodes = writer->team->prepared;
    int first = nodes->first[node], end = nodes->first[node + 1];
    return first <= writer->root && writer->root < end ? writer->root : first + part % (end - first);
}

// Returns this member's links to other members. Those to other nodes come first.
static struct links member_links(const struct writer *writer, int parts, int part) {
    const struct nodes *nodes = writer->team->prepared;
    int node = node_with(nodes, writer->self), first = nodes->first[node];
    int gate = gate_of(writer, node, part);
    struct links far = links_from(node_with(nodes, writer->root), node, nodes->count, parts, part);
    struct links near = links_from(gate - first, writer->self - first, nodes->first[node + 1] - first,
                                   parts > 1 ? parts : 2, part);
    bool is_gate = writer->self == gate;
    struct links links = {is_gate ? gate_of(writer, far.parent, part) : first + near.parent,
                          .depth = far.depth + near.depth};
    for (int i = 0; i < far.fan && is_gate; i++)
        add_child(&links, gate_of(writer, far.children[i], part));
    for (int i = 0; i < near.fan; i++) add_child(&links, first + near.children[i]);
    return links;
}

// One part of the chunk, at this member.
struct part {
    struct links links;
    struct span span;
    int held;
};

// The children's sums arrive in about the opposite of their order.
static void sum_children(struct writer *writer, struct part *part) {
    const struct links *links = &part->links;
    part->held = !links->depth ? OUTPUT : links->fan ? add_buffer(writer, part->span) : INPUT;
    if (!links->fan) return add_copy(writer, INPUT, part->span, part->held);
    add_receive(writer, part->held, part->span, links->children[links->fan - 1]);
    add_combine(writer, INPUT, part->span, part->held);
    for (int i = links->fan - 1; i--;)
        add_summand(writer, part->held, part->span, links->children[i]);
}

// A round is the messages between one depth and the next. None is deeper than there are members.
static void go_up(struct writer *writer, struct part *parts, int count, int depth) {
    writer->round = writer->team->size - depth;
    for (struct part *part = parts; part < parts + count; part++)
        if (part->links.depth == depth + 1)
            add_send(writer, part->held, part->span, part->links.parent);
    for (struct part *part = parts; part < parts + count; part++)
        if (part->links.depth == depth) sum_children(writer, part);
}

static void go_down(struct writer *writer, struct part *parts, int count, int depth) {
    writer->round = depth;
    for (struct part *part = parts; part < parts + count; part++)
        for (int i = 0; i < part->links.fan && part->links.depth == depth; i++)
            add_send(writer, depth ? OUTPUT : INPUT, part->span, part->links.children[i]);
    for (struct part *part = parts; part < parts + count; part++)
        if (part->links.depth == depth + 1)
            add_receive(writer, OUTPUT, part->span, part->links.parent);
}

static void write_parts(struct writer *writer, int count) {
    struct part parts[MOST_PARTS];
    int least = writer->team->size, most = 0;
    for (int i = 0; i < count; i++) {
        parts[i] = (struct part){member_links(writer, count, i), span_of(i, count), INPUT};
        if (parts[i].links.depth < least) least = parts[i].links.depth;
        if (parts[i].links.depth > most) most = parts[i].links.depth;
    }
    if (least) least--;  // for the message with a parent
    for (int turn = 0; turn <= most - least; turn++) {
        if (writer->team->pattern == TO_ROOT) go_up(writer, parts, count, most - turn);
        else go_down(writer, parts, count, least + turn);
    }
}

static void write_trees(struct writer *writer) { write_parts(writer, writer->team->scheme.radix); }

static void write_chain(struct writer *writer) { write_parts(writer, 1); }

static bool chain_suits(const struct scheme *scheme, enum pattern pattern) {
    (void)scheme;
    return pattern == TO_ROOT || pattern == FROM_ROOT;
}

static bool trees_suit(const struct scheme *scheme, enum pattern pattern) {
    return chain_suits(scheme, pattern) && 2 <= scheme->radix && scheme->radix <= MOST_PARTS;
}

const struct algorithm DISJOINT_TREES = {"disjoint_trees", trees_suit, write_trees, list_nodes,
                                         .treats_all_alike = false};
const struct algorithm PLACED_CHAIN = {"placed_chain", chain_suits, write_chain, list_nodes,
                                       .treats_all_alike = false};
