#include "files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LATEST_VERSION = 2 };
static const char *const COLLECTIVE_NAMES[COLLECTIVES] = {
    [BCAST] = "bcast",         [ALLREDUCE] = "allreduce",
    [REDUCE] = "reduce",       [IREDUCE] = "ireduce",
    [ALLGATHER] = "allgather", [REDUCE_SCATTER_BLOCK] = "reduce_scatter_block",
    [GATHER] = "gather",       [REDUCE_SCATTER] = "reduce_scatter",
    [SCATTER] = "scatter"};

// Computes the same sum as zlib, which is not worth loading into every process of a job.
static uint32_t crc32(uint32_t sum, const void *data, size_t bytes) {
    sum = ~sum;
    for (const unsigned char *byte = data; bytes--; byte++) {
        sum ^= *byte;
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1 ? 0xedb88320 : 0);
    }
    return ~sum;
}

// A table is a stream of words. Its checksum leaves out the white space, line ends included.
struct reader {
    FILE *file;
    char word[WORD_BYTES];
    uint32_t checksum;
    bool failed;
};

static const char *next_word(struct reader *reader) {
    _Static_assert(WORD_BYTES == 128, "the format below holds this width");
    if (reader->failed || fscanf(reader->file, "%127s", reader->word) != 1) {
        reader->failed = true;
        return "";
    }
    reader->checksum = crc32(crc32(reader->checksum, reader->word, strlen(reader->word)), " ", 1);
    return reader->word;
}

static int64_t next_number(struct reader *reader, int64_t min, int64_t max) {
    char *end;
    errno = 0;
    int64_t number = strtoll(next_word(reader), &end, 10);
    reader->failed |= *end || errno || number < min || number > max;
    return reader->failed ? 0 : number;
}

static void expect_word(struct reader *reader, const char *word) {
    bool differs = strcmp(next_word(reader), word);
    reader->failed |= differs;
}

static void read_expectation(struct reader *reader, struct table *table) {
    reader->failed |= table->expectation_count == MAX_SETTINGS;
    if (reader->failed) return;
    struct expectation *expectation = &table->expectations[table->expectation_count++];
    strcpy(expectation->cvar, next_word(reader));
    strcpy(expectation->value, next_word(reader));
}

// Reads what both kinds of rule begin with.
static enum collective read_range(struct reader *reader, struct own_rule *range) {
    const char *name = next_word(reader);
    enum collective collective = 0;
    while (collective < COLLECTIVES && strcmp(name, COLLECTIVE_NAMES[collective])) collective++;
    reader->failed |= collective == COLLECTIVES;
    expect_word(reader, "nodes");
    range->min_nodes = next_number(reader, 0, INT_MAX);
    range->max_nodes = next_number(reader, 0, INT_MAX);
    expect_word(reader, "ppn");
    range->ppn = next_number(reader, 1, INT_MAX);
    expect_word(reader, "bytes");
    range->min_bytes = next_number(reader, 0, INT64_MAX);
    range->max_bytes = next_number(reader, 0, INT64_MAX);
    return collective;
}

static void *appended(struct reader *reader, void *items, int *count, const void *item, size_t bytes) {
    char *more = realloc(items, (*count + 1) * bytes);
    if (more) memcpy(more + (*count)++ * bytes, item, bytes);
    reader->failed = !more;
    return more ?: items;
}

static void read_rule(struct reader *reader, int nodes, int ppn, struct table *table) {
    struct own_rule range;
    enum collective collective = read_range(reader, &range);
    struct rule rule = {.min_bytes = range.min_bytes, .max_bytes = range.max_bytes};
    expect_word(reader, "writes");
    rule.setting_count = next_number(reader, 0, MAX_SETTINGS);
    for (int i = 0; i < rule.setting_count; i++) {
        strcpy(rule.settings[i].cvar, next_word(reader));
        rule.settings[i].value = next_number(reader, INT_MIN, INT_MAX);
    }
    if (reader->failed || !covers_layout(&range, nodes, ppn)) return;
    table->rules[collective] = appended(reader, table->rules[collective],
                                        &table->rule_counts[collective], &rule, sizeof rule);
}

bool name_choice(struct own_rule *rule, enum collective collective, const char *name, const char *modes,
                 int radix, int chunk_bytes) {
    rule->scheme = scheme_of(name, modes, radix, chunk_bytes);
    rule->composition = composition_named(collective, name);
    return rule->composition || (collective < IREDUCE && suits(&rule->scheme, (enum pattern)collective));
}

// Its keyword, which was the last word, names the algorithm. It lists only that one's parameters.
static void read_own_rule(struct reader *reader, struct table *table) {
    struct own_rule rule = {0};
    char name[WORD_BYTES], modes[WORD_BYTES] = "";
    int radix = 0;
    strcpy(name, reader->word);
    enum collective collective = read_range(reader, &rule);
    while (strcmp(next_word(reader), "chunk") && !reader->failed) {
        if (!strcmp(reader->word, "modes")) strcpy(modes, next_word(reader));
        else if (!strcmp(reader->word, "radix")) radix = next_number(reader, 0, INT_MAX);
        else reader->failed = true;
    }
    int chunk_bytes = next_number(reader, 0, INT_MAX);
    reader->failed |= !name_choice(&rule, collective, name, modes, radix, chunk_bytes);
    if (reader->failed) return;
    table->own_rules[collective] = appended(reader, table->own_rules[collective],
                                            &table->own_rule_counts[collective], &rule, sizeof rule);
}

static enum table_status read_words(struct reader *reader, int nodes, int ppn,
                                    struct table *table) {
    expect_word(reader, "mpi-tuner-selector");
    int version = next_number(reader, 1, INT_MAX);
    if (version > LATEST_VERSION) return TABLE_OF_OTHER_VERSION;
    expect_word(reader, version == 1 ? "mpich" : "release");
    strcpy(table->release, next_word(reader));
    expect_word(reader, "coordinates");
    table->needs_coordinates = next_number(reader, 0, 1);

    while (!reader->failed) {
        table->checksum = reader->checksum;
        const char *keyword = next_word(reader);
        if (!strcmp(keyword, "start-up")) read_expectation(reader, table);
        else if (!strcmp(keyword, "rule")) read_rule(reader, nodes, ppn, table);
        else if (!strcmp(keyword, "trials")) table->allows_trials = true;
        else if (!strcmp(keyword, "checksum")) break;
        else read_own_rule(reader, table);
    }
    bool intact = next_number(reader, 0, UINT32_MAX) == table->checksum && !reader->failed;
    next_word(reader);
    return intact && reader->failed ? TABLE_READ : TABLE_DAMAGED;  // nothing may follow the sum
}

enum table_status read_table(const char *path, int nodes, int ppn, struct table *table) {
    struct reader reader = {.file = path ? fopen(path, "re") : NULL};
    if (!reader.file) return TABLE_MISSING;
    enum table_status status = read_words(&reader, nodes, ppn, table);
    fclose(reader.file);
    return status;
}

struct coordinates read_coordinates(const char *path) {
    struct coordinates found = {0};
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return found;
    int row[4], capacity = 0, fields = fscanf(file, "%*4096[^\n]");  // skips the title
    while ((fields = fscanf(file, "%9d: %9d %9d %9d", row, row + 1, row + 2, row + 3)) == 4 &&
           row[0] >= 0) {
        if (row[1] == -1) {  // the first spare line, for a spawned world
            fields = EOF;
            break;
        }
        found.checksum = crc32(found.checksum, row, sizeof row);
        if (found.ranks == capacity) {
            void *more = realloc(found.places, (capacity = 2 * capacity + 64) * sizeof *found.places);
            if (!more) break;
            found.places = more;
        }
        found.places[found.ranks++] = (struct place){row[1], row[2], 0};
    }
    fclose(file);
    if (fields != EOF) free(found.places);
    return fields == EOF ? found : (struct coordinates){0};
}
