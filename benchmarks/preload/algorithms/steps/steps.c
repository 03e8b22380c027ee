#include "steps.h"

#include <stdlib.h>
#include <string.h>

extern const struct algorithm BY_LEVELS, SHARED_LEVELS, PLACED_RING, CIRCULANT, PLACED_CHAIN,
    DISJOINT_TREES;
static const struct algorithm *const ALGORITHMS[] = {
    &BY_LEVELS, &SHARED_LEVELS, &PLACED_RING, &CIRCULANT, &PLACED_CHAIN, &DISJOINT_TREES, NULL};

struct scheme scheme_of(const char *name, const char *modes, int radix, int chunk_bytes) {
    const struct algorithm *const *algorithm = ALGORITHMS;
    while (*algorithm && strcmp((*algorithm)->name, name)) algorithm++;
    struct scheme scheme = {*algorithm, .radix = radix, .chunk_bytes = chunk_bytes};
    if (strlen(modes) == LEVELS) memcpy(scheme.modes, modes, LEVELS);
    return scheme;
}

bool suits(const struct scheme *scheme, enum pattern pattern) {
    return scheme->algorithm && scheme->chunk_bytes >= 0 && scheme->algorithm->suits(scheme, pattern);
}

// The chunk size changes no step.
bool have_same_steps(const struct scheme *a, const struct scheme *b) {
    return a->algorithm == b->algorithm && a->radix == b->radix &&
           !memcmp(a->modes, b->modes, LEVELS);
}

static int compare_members(const void *left, const void *right) {
    const struct member *a = left, *b = right;
    int keys[][2] = {{a->place.group, b->place.group},
                     {a->place.network_switch, b->place.network_switch},
                     {a->place.node, b->place.node},
                     {a->rank, b->rank}};
    for (int i = 0; i < LEVELS; i++)
        if (keys[i][0] != keys[i][1]) return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

void sort_members(struct member *members, int count) {
    int sorted = 1;
    while (sorted < count && compare_members(members + sorted - 1, members + sorted) < 0) sorted++;
    if (sorted < count) qsort(members, count, sizeof *members, compare_members);
}

// Returns the array with room for one more item. After a failure, it stays as it was.
static void *with_room(struct writer *writer, void *items, int count, size_t item_bytes) {
    enum { BATCH = 32 };
    if (writer->failed || count % BATCH) return items;
    void *more = realloc(items, (count + BATCH) * item_bytes);
    writer->failed = !more;
    return more ?: items;
}

int add_buffer(struct writer *writer, struct span span) {
    struct program *program = writer->program;
    program->buffers = with_room(writer, program->buffers, program->buffer_count, sizeof span);
    if (!writer->failed) program->buffers[program->buffer_count++] = span;
    return program->buffer_count - 1;
}

static void add_step(struct writer *writer, struct step step) {
    struct program *program = writer->program;
    program->steps = with_room(writer, program->steps, program->step_count, sizeof step);
    if (!writer->failed) program->steps[program->step_count++] = step;
}

void add_send(struct writer *writer, int buffer, struct span span, int target) {
    add_step(writer, (struct step){SEND, buffer, span, .peer = target, writer->round});
}

void add_receive(struct writer *writer, int buffer, struct span span, int source) {
    add_step(writer, (struct step){RECEIVE, buffer, span, .peer = source, writer->round});
}

void add_combine(struct writer *writer, int buffer, struct span span, int onto) {
    add_step(writer, (struct step){COMBINE, buffer, span, .onto = onto, writer->round});
}

void add_copy(struct writer *writer, int buffer, struct span span, int onto) {
    if (buffer != onto)
        add_step(writer, (struct step){COPY, buffer, span, .onto = onto, writer->round});
}

void add_summand(struct writer *writer, int onto, struct span span, int source) {
    int row = add_buffer(writer, span);
    add_receive(writer, row, span, source);
    add_combine(writer, row, span, onto);
}

int block_of(const struct team *team, int member) {
    const struct algorithm *algorithm = team->scheme.algorithm;
    return algorithm->block_of ? algorithm->block_of(team, member) : member;
}

bool write_program(struct program *program, struct team *team, int self, int root) {
    const struct algorithm *algorithm = team->scheme.algorithm;
    *program = (struct program){0};
    if (algorithm->prepare && !team->prepared && !(team->prepared = algorithm->prepare(team)))
        return false;
    struct writer writer = {team, self, root, .program = program};
    struct span own = has_blocks(team->pattern) ? span_of(block_of(team, self), team->size) : WHOLE;
    add_buffer(&writer,
               team->pattern == GATHER_BLOCKS || team->pattern == GATHER_TO_ROOT ? own : WHOLE);
    add_buffer(&writer,
               team->pattern == SCATTER_BLOCKS || team->pattern == SCATTER_FROM_ROOT ? own : WHOLE);
    if (!writer.failed) algorithm->write(&writer);
    if (writer.failed) free_program(program);
    return !writer.failed;
}

void free_program(struct program *program) {
    free(program->steps);
    free(program->buffers);
    *program = (struct program){0};
}
