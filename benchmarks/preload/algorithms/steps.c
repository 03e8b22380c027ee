// Every collective goes up through the units, or down, or both. Each step hands the data from the
// holders of some units to the holders of others, so a byte enters or leaves a unit once.
#include "steps.h"

#include <stdlib.h>

struct writer {
    struct program *program;
    enum pattern pattern;
    int self, root, members;
    struct step step;  // the one being written
    int capacity;
    bool failed;
};

static const struct span WHOLE = {{0, 1}, {1, 1}};

bool suits(const struct scheme *scheme, enum pattern pattern) {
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
    return scheme->radix >= 2 && scheme->chunk_bytes >= 0;
}

static struct span span_of(int share, int holders) {
    return (struct span){{share, holders}, {share + 1, holders}};
}

static bool is_less(struct fraction a, struct fraction b) {
    return (int64_t)a.above * b.below < (int64_t)b.above * a.below;
}

static void add(struct writer *writer, struct transfer transfer) {
    struct program *program = writer->program;
    // A broadcast's root has everything, and its buffer is not ours to write.
    int target = transfer.row < 0 ? transfer.peer : writer->self;
    if (writer->failed || (writer->pattern == FROM_ROOT && target == writer->root)) return;
    if (program->transfer_count == writer->capacity) {
        void *more = realloc(program->transfers, (writer->capacity += 64) * sizeof transfer);
        if ((writer->failed = !more)) return;
        program->transfers = more;
    }
    program->transfers[program->transfer_count++] = transfer;
    if (transfer.row < 0) writer->step.sends++;
    else writer->step.receives++, writer->step.rows = transfer.row + 1;
}

// A transfer with each holder of `other` whose share overlaps this rank's share of `own`.
static void meet(struct writer *writer, const struct unit *own, const struct unit *other, int row) {
    int share = share_of(own, writer->self);
    if (share < 0) return;
    struct span mine = span_of(share, own->holders);
    if (row >= 0) writer->step.span = mine;
    for (int i = cut(mine.start, other->holders); i < other->holders; i++) {
        struct span both = span_of(i, other->holders);
        if (!is_less(both.start, mine.end)) break;
        if (is_less(both.start, mine.start)) both.start = mine.start;
        if (is_less(mine.end, both.end)) both.end = mine.end;
        add(writer, (struct transfer){holder_of(other, i), row, both});
    }
}

static void send_to(struct writer *writer, const struct unit *own, const struct unit *other) {
    meet(writer, own, other, -1);
}

static int compare_peers(const void *left, const void *right) {
    return ((const struct transfer *)left)->peer - ((const struct transfer *)right)->peer;
}

// Each rank starts with the peer after itself, so that not all send to the same one at once.
static void stagger(const struct writer *writer, struct transfer *sends, int count) {
    for (int i = 0; i < count; i++) sends[i].peer += writer->members * (sends[i].peer <= writer->self);
    qsort(sends, count, sizeof *sends, compare_peers);
    for (int i = 0; i < count; i++) sends[i].peer %= writer->members;
}

static void end_step(struct writer *writer, int tag) {
    struct program *program = writer->program;
    struct step step = writer->step;
    if (!writer->failed && step.sends + step.receives) {
        struct transfer *sends = program->transfers + step.first;
        stagger(writer, sends, step.sends);
        // What would only be copied from this rank to itself stays where it is.
        if (tag != COPY_TAG && step.receives == 1 && sends[step.sends].peer == writer->self &&
            step.sends && sends[step.sends - 1].peer == writer->self) {
            step.sends--, step.receives = step.rows = 0;
            program->transfer_count -= 2;
        }
        step.tag = tag;
        void *more = realloc(program->steps, (program->step_count + 1) * sizeof step);
        if (more) (program->steps = more)[program->step_count++] = step;
        writer->failed = !more;
    }
    writer->step = (struct step){.first = program->transfer_count};
}

static void go_up(struct writer *writer, const struct unit *unit, const struct unit *own) {
    bool all_give = writer->pattern != FROM_ROOT;
    if (all_give || contains(own, writer->root)) send_to(writer, own, unit);
    for (int i = 0; i < unit->fan; i++)
        if (all_give || contains(unit->children + i, writer->root))
            meet(writer, unit, unit->children + i, all_give ? i : 0);
}

static void go_down(struct writer *writer, const struct unit *unit, const struct unit *own) {
    bool all_get = writer->pattern != TO_ROOT;
    for (int i = 0; i < unit->fan; i++)
        if (all_get || contains(unit->children + i, writer->root))
            send_to(writer, unit, unit->children + i);
    if (all_get || contains(own, writer->root)) meet(writer, own, unit, 0);
}

// Every copy gets a row from each child, in the same order, so all compute the same bits.
static void exchange(struct writer *writer, const struct unit *unit, const struct unit *own) {
    int copy = copy_of(own, writer->self);
    const struct unit *keeper = keeper_of(own, copy), *children = unit->children;
    for (int i = 0; i < unit->fan; i++)
        for (int other = copy; other < children[i].copies; other += own->copies)
            send_to(writer, keeper, keeper_of(children + i, other));
    for (int i = 0; i < unit->fan; i++)
        meet(writer, keeper, keeper_of(children + i, copy % children[i].copies), i);
}

static void ascend(struct writer *writer, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    const struct unit *own = child_with(unit, writer->self);
    ascend(writer, own, depth + 1);
    (unit->mode == EXCHANGE ? exchange : go_up)(writer, unit, own);
    end_step(writer, 2 * depth);
}

static void descend(struct writer *writer, const struct unit *unit, int depth) {
    if (!unit->fan) return;
    const struct unit *own = child_with(unit, writer->self);
    if (unit->mode != EXCHANGE) go_down(writer, unit, own);
    end_step(writer, 2 * depth + 1);
    descend(writer, own, depth + 1);
}

// The last row to arrive can go straight to the result, unless it has yet to be reduced.
static void deliver(struct writer *writer, struct span result) {
    struct program *program = writer->program;
    int last = program->step_count - 1;
    while (last >= 0 && !program->steps[last].rows) last--;
    if (last < 0 || program->steps[last].rows > 1) {
        writer->step.span = result;
        add(writer, (struct transfer){writer->self, -1, result});
        add(writer, (struct transfer){writer->self, 0, result});
        end_step(writer, COPY_TAG);
        last = program->step_count - 1;
    }
    program->output_step = last;
}

bool write_program(struct program *program, struct unit *all, enum pattern pattern, int self,
                   int root) {
    struct writer writer = {program, pattern, self, root, .members = all->size};
    struct span block = has_blocks(pattern) ? span_of(share_of(all, self), all->holders) : WHOLE;
    *program = (struct program){pattern == GATHER_BLOCKS ? block : WHOLE, .output_step = -1};

    if (is_rooted(pattern)) set_root(all, root, true);
    if (pattern != GATHER_BLOCKS) ascend(&writer, all, 0);
    if (pattern != SCATTER_BLOCKS) descend(&writer, all, 0);
    if (is_rooted(pattern)) set_root(all, root, false);
    if (!is_rooted(pattern) || (self == root) == (pattern == TO_ROOT))
        deliver(&writer, pattern == SCATTER_BLOCKS ? block : WHOLE);
    if (writer.failed) free_program(program);
    return !writer.failed;
}

void free_program(struct program *program) {
    free(program->steps);
    free(program->transfers);
    *program = (struct program){0};
}
