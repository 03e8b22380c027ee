// The datatypes, operations and buffers of awkward_calls.c.
#pragma once
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { UNTOUCHED = 0x5a, MARGIN_WORDS = 8 };

// A datatype of unsigned words: word w of element e lies at first + w * step + e * stride.
struct layout {
    const char *name;
    int words, first, step, stride;
    MPI_Datatype type;
};
enum { PLAIN, TRIPLE, STRIDED, SHIFTED, INTERLEAVED, WIDE, EMPTY, LAYOUTS };
static struct layout layouts[LAYOUTS] = {
    [PLAIN] = {"plain", 1, 0, 1, 1, MPI_UNSIGNED},
    [TRIPLE] = {"triple", 3, 0, 1, 3, MPI_DATATYPE_NULL},
    [STRIDED] = {"strided", 2, 0, 2, 3, MPI_DATATYPE_NULL},
    [SHIFTED] = {"shifted", 2, 3, 1, 2, MPI_DATATYPE_NULL},          // its data starts past 0
    [INTERLEAVED] = {"interleaved", 2, 0, 3, 2, MPI_DATATYPE_NULL},  // as a matrix's columns do
    [WIDE] = {"wide", 4096, 0, 1, 4096, MPI_DATATYPE_NULL},          // larger than a small chunk
    [EMPTY] = {"empty", 0, 0, 1, 0, MPI_DATATYPE_NULL},
};

enum operation { SUM, USER_SUM, COMPOSE, OPERATIONS };
static MPI_Op ops[OPERATIONS] = {[SUM] = MPI_SUM};

// As the map x -> high * x + low on 16 bits. An odd factor keeps long products from vanishing.
static unsigned contribution(int from, int index) {
    unsigned mixed = (index + 1u) * 2654435761u + (from + 1u) * 2246822519u;
    return (mixed ^ mixed >> 15) | 0x10000;
}

static unsigned combine(enum operation operation, unsigned left, unsigned right) {
    if (operation != COMPOSE) return left + right;
    return (left >> 16) * (right >> 16) << 16 | (((left >> 16) * right + left) & 0xffff);
}

static int position(const struct layout *layout, int element, int word) {
    return layout->first + word * layout->step + element * layout->stride;
}

static void apply(enum operation operation, const unsigned *left, unsigned *right, int count,
                  MPI_Datatype type) {
    const struct layout *layout = layouts;
    while (layout->type != type) layout++;
    for (int element = 0; element < count; element++)
        for (int word = 0; word < layout->words; word++) {
            int at = position(layout, element, word);
            right[at] = combine(operation, left[at], right[at]);
        }
}

static void user_sum(void *left, void *right, int *count, MPI_Datatype *type) {
    apply(USER_SUM, left, right, *count, *type);
}

static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
    apply(COMPOSE, left, right, *count, *type);
}

static void create_types_and_operations(void) {
    for (struct layout *layout = layouts + PLAIN + 1; layout < layouts + LAYOUTS; layout++) {
        MPI_Datatype words, moved;
        MPI_Aint first_bytes = layout->first * sizeof(unsigned);
        MPI_Type_vector(layout->words, 1, layout->step, MPI_UNSIGNED, &words);
        MPI_Type_create_hindexed_block(1, 1, &first_bytes, words, &moved);
        MPI_Type_create_resized(moved, first_bytes, layout->stride * sizeof(unsigned),
                                &layout->type);
        MPI_Type_commit(&layout->type);
        MPI_Type_free(&words);
        MPI_Type_free(&moved);
    }
    MPI_Op_create(user_sum, true, &ops[USER_SUM]);
    MPI_Op_create(compose, false, &ops[COMPOSE]);
}

static size_t buffer_bytes(const struct layout *layout, int count) {
    return ((size_t)count * layout->stride + MARGIN_WORDS) * sizeof(unsigned);
}

// The contributions of `contributors` ranks from `first` on, combined. Gaps hold UNTOUCHED.
static unsigned *new_buffer(const struct layout *layout, int count, enum operation operation,
                            int first, int contributors) {
    unsigned *buffer = malloc(buffer_bytes(layout, count));
    memset(buffer, UNTOUCHED, buffer_bytes(layout, count));
    for (int element = 0; contributors && element < count; element++)
        for (int word = 0; word < layout->words; word++) {
            int index = element * layout->words + word;
            unsigned value = contribution(first, index);
            for (int from = first + 1; from < first + contributors; from++)
                value = combine(operation, value, contribution(from, index));
            buffer[position(layout, element, word)] = value;
        }
    return buffer;
}

static int count_for(const struct layout *layout, int words) {
    return layout->words ? (words + layout->words - 1) / layout->words : words;
}
