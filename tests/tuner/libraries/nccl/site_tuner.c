/* A site's own tuner, of interface VERSION. It asks for as many channels as there are ranks. */
#include <stddef.h>
#include <stdint.h>

#if VERSION < 5
static int init(size_t ranks, size_t nodes, void *log, size_t *context)
#else
static int init(size_t *context, uint64_t id, size_t ranks)
#endif
{
    *context = ranks;
    return 0;
}

static int choose(size_t ranks, int collective, size_t bytes, int pipelined_calls, float *costs,
                  int algorithms, int protocols,
#if VERSION > 3
                  int is_registered,
#endif
                  int *channels)
{
    *channels = ranks;
    return 0;
}

static int choose_chunk(size_t ranks, int collective, size_t bytes, int algorithm, int protocol,
                        int channels, size_t *chunk_bytes)
{
    *chunk_bytes = ranks;
    return 0;
}

static int finalize(size_t ranks)
{
    return 0;
}

const void *SYMBOL[] = {"site", init, choose, finalize, choose_chunk};
