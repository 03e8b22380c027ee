/* The rows of NCCL_TUNER_CONFIG_FILE, and the calls that they serve. */
#pragma once
#include <stdbool.h>

#include "interface.h"

typedef struct Row Row;

typedef struct {
    int collective;
    size_t bytes;
    int pipelined_calls;
    bool is_registered;
    /* By algorithm and protocol. The library runs the cheapest; a negative one is unusable. */
    float *costs;
    int algorithms, protocols;
} Call;

/* Read this layout's rows, of which a missing file has none. Return false if memory runs out. */
bool read_rows(size_t ranks, size_t nodes, Logger log, Row **rows);
void free_rows(Row *rows);

/* Apply the first row that serves the call. Return false, with nothing changed, if none does. */
bool apply_rows(const Row *rows, const Call *call, int *channels);
