#include "rows.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* All are numbered as in the library. */
enum { BROADCAST = 0, REDUCE = 1 };
enum { RING = 1 };
static const char *const COLLECTIVES[] = {"broadcast",     "reduce",    "allgather",
                                          "reducescatter", "allreduce", NULL};
static const char *const ALGORITHMS[] = {"tree", "ring",      "collnet_direct", "collnet_chain",
                                         "nvls", "nvls_tree", "pat",            NULL};
static const char *const PROTOCOLS[] = {"ll", "ll128", "simple", NULL};

/* Ring loses precision on FP8 beyond 8 ranks, so the library multiplies its cost by 1,024. A tuner
 * is not told the type, and sees only that cost. The margin is the factor's square root. */
enum { FP8_SAFE_RANKS = 8, FP8_MARGIN = 32 };

struct Row {
    int collective, algorithm, protocol, channels;
    size_t min_bytes, max_bytes, nodes, ranks;
    Row *next;
};

static int index_of(const char *word, const char *const words[])
{
    for (int index = 0; words[index]; index++)
        if (strcmp(word, words[index]) == 0)
            return index;
    return -1;
}

static bool parse_row(const char *line, Row *row)
{
    char collective[16], algorithm[16], protocol[16], more;
    int cells = sscanf(line, " %15[a-z] ,%zu ,%zu , %15[a-z_] , %15[a-z0-9] ,%d ,%zu ,%zu %c",
                       collective, &row->min_bytes, &row->max_bytes, algorithm, protocol,
                       &row->channels, &row->nodes, &row->ranks, &more);
    if (cells != 8)
        return false;
    row->collective = index_of(collective, COLLECTIVES);
    row->algorithm = index_of(algorithm, ALGORITHMS);
    row->protocol = index_of(protocol, PROTOCOLS);
    return row->collective >= 0 && row->algorithm >= 0 && row->protocol >= 0;
}

/* Return the number of rows kept, or -1 if memory runs out. */
static int keep_rows(FILE *file, size_t ranks, size_t nodes, Logger log, Row **end)
{
    char *line = NULL, first;
    size_t capacity = 0;
    int count = 0;
    for (int number = 1; getline(&line, &capacity, file) >= 0; number++) {
        Row row = {0};
        if (sscanf(line, " %c", &first) != 1 || first == '#')
            continue;
        if (!parse_row(line, &row)) {
            SAY(log, LOG_WARN, "Skipped line %d", number);
        } else if (row.ranks == ranks && row.nodes == nodes) {
            if (!(*end = malloc(sizeof row))) {
                count = -1;
                break;
            }
            **end = row;
            end = &(*end)->next;
            count++;
        }
    }
    free(line);
    return count;
}

bool read_rows(size_t ranks, size_t nodes, Logger log, Row **rows)
{
    const char *path = getenv("NCCL_TUNER_CONFIG_FILE");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) {
        SAY(log, LOG_WARN, "Failed to open NCCL_TUNER_CONFIG_FILE");
        return true;
    }
    int count = keep_rows(file, ranks, nodes, log, rows);
    fclose(file);
    if (count >= 0)
        SAY(log, LOG_INFO, "Loaded %d tuning configurations", count);
    return count >= 0;
}

void free_rows(Row *rows)
{
    while (rows) {
        Row *next = rows->next;
        free(rows);
        rows = next;
    }
}

static bool overrides_fp8_guard(const Row *row, const Call *call)
{
    if (row->algorithm != RING || row->ranks <= FP8_SAFE_RANKS)
        return false;
    float ring = call->costs[RING * call->protocols + row->protocol];
    for (int index = 0; index < call->algorithms * call->protocols; index++) {
        float other = call->costs[index];
        if (index / call->protocols != RING && other >= 0 && other * FP8_MARGIN < ring)
            return true;
    }
    return false;
}

static bool serves(const Row *row, const Call *call)
{
    return row->collective == call->collective && row->min_bytes <= call->bytes &&
           call->bytes <= row->max_bytes && row->algorithm < call->algorithms &&
           call->costs[row->algorithm * call->protocols + row->protocol] >= 0 &&
           !overrides_fp8_guard(row, call);
}

bool apply_rows(const Row *rows, const Call *call, int *channels)
{
    /* Pipelined calls and registered buffers were never timed. But a root passes other buffers
     * than the rest do, and all ranks must choose alike. */
    bool is_rooted = call->collective == BROADCAST || call->collective == REDUCE;
    if (call->pipelined_calls > 1 || (call->is_registered && !is_rooted))
        return false;
    for (const Row *row = rows; row; row = row->next) {
        if (serves(row, call)) {
            call->costs[row->algorithm * call->protocols + row->protocol] = 0;
            if (row->channels > 0)
                *channels = row->channels;
            return true;
        }
    }
    return false;
}
