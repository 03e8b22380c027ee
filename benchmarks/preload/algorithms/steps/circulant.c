// The algorithm `circulant`: a reduce-scatter, an allgather, or one after the other, on any number
// of members in as many rounds as its logarithm, and with no byte to spare. It follows Träff's
// reduce-scatter on circulant graphs, at any radix.
//
// Members stand in a circle, and each holds the pieces of the next few, its reach. Each round of the
// reduce-scatter divides the reach by the radix, rounding up. The allgather takes the rounds back.
// Where the nodes, switches or groups are all of one size, each has circles of its own, and the
// larger circles are left with less to carry.
#include <stdlib.h>

#include "steps.h"

enum { MOST_ROUNDS = 31 };

struct circle {
    int size, stride;  // in members
    int position;      // of this member
    int part, parts;   // of the chunk: the one that this circle shares out
};

// A run of pieces from this member's own. It may pass the last piece, so it has two buffers.
struct holding {
    int buffers[2];
};

static const struct holding IN_INPUT = {{INPUT, INPUT}}, IN_OUTPUT = {{OUTPUT, OUTPUT}};

static bool radix_suits(const struct scheme *scheme, enum pattern pattern) {
    return !is_rooted(pattern) && scheme->radix >= 2;
}

// Returns, by level, the members in each of its units. Where they differ, those of the level below.
static void *count_units(const struct team *team) {
    int *sizes = malloc(LEVELS * sizeof *sizes);
    for (int level = 0; sizes && level < LEVELS; level++) {
        int size = 1;
        while (size < team->size && level_before(team->members + size) <= level) size++;
        bool are_equal = team->size % size == 0;
        for (int i = size; i < team->size && are_equal; i++)
            are_equal = (level_before(team->members + i) > level) == (i % size == 0);
        sizes[level] = are_equal ? size : level ? sizes[level - 1] : 1;
    }
    return sizes;
}

// Fills in a member's circles from the node upwards, and returns its piece of the chunk.
static int find_circles(const struct team *team, int member, struct circle circles[LEVELS]) {
    const int *sizes = team->prepared;
    int part = 0;
    for (int level = 0, below = 1; level < LEVELS; below = sizes[level++]) {
        int size = sizes[level] / below, position = member / below % size;
        circles[level] = (struct circle){size, below, position, part, below};
        part = part * size + position;
    }
    return part;
}

static int piece_of(const struct team *team, int member) {
    return find_circles(team, member, (struct circle[LEVELS]){0});
}

static int member_ahead(const struct writer *writer, const struct circle *circle, int distance) {
    int position = (circle->position + circle->size + distance) % circle->size;
    return writer->self + (position - circle->position) * circle->stride;
}

static int least(int a, int b) { return a < b ? a : b; }

// Finds the pieces from `start` to `end` places ahead that come before the last piece is passed
// (lap 0), or after it (lap 1). Returns whether there are any.
static bool in_lap(const struct circle *circle, int start, int end, int lap, struct span *span) {
    int shift = circle->position - lap * circle->size, base = circle->part * circle->size;
    start = start + shift > 0 ? start + shift : 0;
    end = least(end + shift, circle->size);
    *span = (struct span){{base + start, circle->parts * circle->size},
                          {base + end, circle->parts * circle->size}};
    return start < end;
}

typedef void adder(struct writer *writer, int buffer, struct span span, int other);

static void add_messages(struct writer *writer, adder *add, const struct circle *circle,
                         struct holding holding, int start, int end, int distance) {
    struct span span;
    for (int lap = 0; lap < 2; lap++)
        if (in_lap(circle, start, end, lap, &span))
            add(writer, holding.buffers[lap], span, member_ahead(writer, circle, distance));
}

// Lists the reaches, from the whole circle down to 1. Returns the number of rounds between them.
static int list_reaches(const struct writer *writer, const struct circle *circle,
                        int reaches[MOST_ROUNDS + 1]) {
    int rounds = 0;
    for (reaches[0] = circle->size; reaches[rounds] > 1; rounds++)
        reaches[rounds + 1] = (reaches[rounds] - 1) / writer->team->scheme.radix + 1;
    return rounds;
}

// Takes the sums of the first `kept` pieces, and hands the rest of the reach to those ahead.
static struct holding fold(struct writer *writer, const struct circle *circle, struct holding held,
                           int reach, int kept, bool is_last) {
    struct holding sums = IN_OUTPUT;
    struct span span;
    for (int distance = kept; distance < reach; distance += kept)
        add_messages(writer, add_send, circle, held, distance, least(distance + kept, reach),
                     distance);
    int first_row = least(kept, reach - kept);
    for (int lap = 0; lap < 2; lap++) {
        if (!is_last && in_lap(circle, 0, kept, lap, &span))
            sums.buffers[lap] = add_buffer(writer, span);
        if (in_lap(circle, first_row, kept, lap, &span))
            add_copy(writer, held.buffers[lap], span, sums.buffers[lap]);
        if (!in_lap(circle, 0, first_row, lap, &span)) continue;
        add_receive(writer, sums.buffers[lap], span, member_ahead(writer, circle, -kept));
        add_combine(writer, held.buffers[lap], span, sums.buffers[lap]);
    }
    for (int distance = 2 * kept; distance < reach; distance += kept)
        add_messages(writer, add_summand, circle, sums, 0, least(kept, reach - distance), -distance);
    writer->round++;
    return sums;
}

static void unfold(struct writer *writer, const struct circle *circle, int reach, int kept) {
    for (int distance = kept; distance < reach; distance += kept)
        add_messages(writer, add_send, circle, IN_OUTPUT, 0, least(kept, reach - distance),
                     -distance);
    for (int distance = kept; distance < reach; distance += kept)
        add_messages(writer, add_receive, circle, IN_OUTPUT, distance,
                     least(distance + kept, reach), distance);
    writer->round++;
}

static void write_circulant(struct writer *writer) {
    const struct team *team = writer->team;
    struct circle circles[LEVELS];
    struct span own = span_of(find_circles(team, writer->self, circles), team->size);
    struct holding held = IN_INPUT;
    int reaches[MOST_ROUNDS + 1];
    for (struct circle *circle = circles; circle < circles + LEVELS && reduces(team->pattern);
         circle++) {
        bool is_top = circle->size * circle->stride == team->size;
        for (int i = 0, rounds = list_reaches(writer, circle, reaches); i < rounds; i++)
            held = fold(writer, circle, held, reaches[i], reaches[i + 1], is_top && i == rounds - 1);
        held.buffers[1] = held.buffers[0];
    }
    add_copy(writer, held.buffers[0], own, OUTPUT);
    for (int level = LEVELS; level-- && team->pattern != SCATTER_BLOCKS;)
        for (int i = list_reaches(writer, circles + level, reaches); i--;)
            unfold(writer, circles + level, reaches[i], reaches[i + 1]);
}

const struct algorithm CIRCULANT = {"circulant", radix_suits, write_circulant, count_units, piece_of,
                                    .treats_all_alike = false};
