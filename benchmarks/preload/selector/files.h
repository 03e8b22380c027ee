// Reading the selector's table and MPICH's coordinates file. Nothing here calls MPI.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "compositions.h"

enum { WORD_BYTES = 128, MAX_SETTINGS = 16 };

struct setting {
    char cvar[WORD_BYTES];
    int value;
    void *tool_handle;  // MPI_T's, once it has been opened
};

struct rule {
    int64_t min_bytes, max_bytes;
    int setting_count;
    struct setting settings[MAX_SETTINGS];
};

// This chooses an algorithm of our own or a composition, on any communicator of this layout.
struct own_rule {
    int64_t min_bytes, max_bytes;
    int min_nodes, max_nodes, ppn;  // a trial's ppn is 0, for any
    struct scheme scheme;
    const struct composition *composition;
};

// Gives the rule the scheme or the composition of this name. Returns whether the collective has it.
bool name_choice(struct own_rule *rule, enum collective collective, const char *name, const char *modes,
                 int radix, int chunk_bytes);

static inline bool covers_layout(const struct own_rule *rule, int nodes, int ppn) {
    return (rule->ppn == ppn || !rule->ppn) && rule->min_nodes <= nodes && nodes <= rule->max_nodes;
}

// A CVAR that MPICH reads only at start-up, and the value that the rules were measured with.
struct expectation {
    char cvar[WORD_BYTES], value[WORD_BYTES];
};

struct table {
    char release[WORD_BYTES];
    bool needs_coordinates;
    int expectation_count;
    struct expectation expectations[MAX_SETTINGS];
    int rule_counts[COLLECTIVES];
    struct rule *rules[COLLECTIVES];
    int own_rule_counts[COLLECTIVES];
    struct own_rule *own_rules[COLLECTIVES];
    bool allows_trials;
    uint32_t checksum;
};

enum table_status { TABLE_READ, TABLE_MISSING, TABLE_DAMAGED, TABLE_OF_OTHER_VERSION };

// Fills a zeroed table, keeping of MPICH's rules only those for this job's shape.
// The path may be NULL.
enum table_status read_table(const char *path, int nodes, int ppn, struct table *table);

struct coordinates {
    int ranks;  // 0 if the file is missing, or if MPICH would abort on it
    uint32_t checksum;
    struct place *places;  // by rank, with no nodes yet
};

struct coordinates read_coordinates(const char *path);
