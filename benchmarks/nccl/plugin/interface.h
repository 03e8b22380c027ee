/* Versions 3 to 6 of the interface between NCCL and a tuner, so that no header of NCCL's is needed.
 * Earlier versions do not tell a tuner what a call cannot use. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define PLUGIN_NAME "mpi-tuner"

enum { SUCCESS = 0, SYSTEM_ERROR = 2 };
enum { LOG_WARN = 2, LOG_INFO = 3, LOG_TUNING = 0x40 };

typedef void (*Logger)(int level, unsigned long topics, const char *file, int line,
                       const char *format, ...);
#define SAY(log, level, ...) \
    log(level, LOG_TUNING, __func__, __LINE__, "TUNER/MpiTuner: " __VA_ARGS__)

typedef struct {
    const char *name;
    union {
        int (*init_v3)(size_t ranks, size_t nodes, Logger log, void **context);
        int (*init_v5)(void **context, uint64_t id, size_t ranks, size_t nodes, Logger log,
                       void *nvlink_domains, void *model_constants);
    };
    union {
        int (*choose_v3)(void *context, int collective, size_t bytes, int pipelined_calls,
                         float *costs, int algorithms, int protocols, int *channels);
        int (*choose_v4)(void *context, int collective, size_t bytes, int pipelined_calls,
                         float *costs, int algorithms, int protocols, int is_registered,
                         int *channels);
    };
    int (*finalize)(void *context);
    /* Only version 6 has this, and may leave it null. */
    int (*choose_chunk)(void *context, int collective, size_t bytes, int algorithm, int protocol,
                        int channels, size_t *chunk_bytes);
} Plugin;
