/* A tuner plugin for NCCL and RCCL. It applies an exported file to calls like those that were
 * timed, and leaves every other call to the site's own tuner, or else to the library. */
#include <stdlib.h>

#include "rows.h"
#include "site.h"

/* One for each communicator. */
typedef struct {
    Row *rows;
    SiteTuner site;
} Tuner;

static int init(int version, void **context, uint64_t id, size_t ranks, size_t nodes, Logger log,
                void *nvlink_domains, void *model_constants)
{
    Tuner *tuner = *context = calloc(1, sizeof *tuner);
    if (!tuner || !read_rows(ranks, nodes, log, &tuner->rows))
        return SYSTEM_ERROR;
    SiteTuner *site = &tuner->site;
    *site = open_site_tuner(version);
    if (!site->plugin)
        return SUCCESS;
    SAY(log, LOG_INFO, "Other calls go to the site's tuner (v%d)", site->version);
    if (site->version < 5)
        return site->plugin->init_v3(ranks, nodes, log, &site->context);
    return site->plugin->init_v5(&site->context, id, ranks, nodes, log, nvlink_domains,
                                 model_constants);
}

static int choose(void *context, int collective, size_t bytes, int pipelined_calls, float *costs,
                  int algorithms, int protocols, int is_registered, int *channels)
{
    const Tuner *tuner = context;
    const SiteTuner *site = &tuner->site;
    Call call = {collective, bytes, pipelined_calls, is_registered, costs, algorithms, protocols};
    if (apply_rows(tuner->rows, &call, channels) || !site->plugin)
        return SUCCESS;
    if (site->version == 3)
        return site->plugin->choose_v3(site->context, collective, bytes, pipelined_calls, costs,
                                       algorithms, protocols, channels);
    return site->plugin->choose_v4(site->context, collective, bytes, pipelined_calls, costs,
                                   algorithms, protocols, is_registered, channels);
}

static int choose_chunk(void *context, int collective, size_t bytes, int algorithm, int protocol,
                        int channels, size_t *chunk_bytes)
{
    const SiteTuner *site = &((Tuner *)context)->site;
    if (!site->plugin || site->version < 6 || !site->plugin->choose_chunk)
        return SUCCESS;
    return site->plugin->choose_chunk(site->context, collective, bytes, algorithm, protocol,
                                      channels, chunk_bytes);
}

static int finalize(void *context)
{
    Tuner *tuner = context;
    if (!tuner)
        return SUCCESS;
    int result = tuner->site.plugin ? tuner->site.plugin->finalize(tuner->site.context) : SUCCESS;
    close_site_tuner(&tuner->site);
    free_rows(tuner->rows);
    free(tuner);
    return result;
}

static int choose_v3(void *context, int collective, size_t bytes, int pipelined_calls, float *costs,
                     int algorithms, int protocols, int *channels)
{
    return choose(context, collective, bytes, pipelined_calls, costs, algorithms, protocols, false,
                  channels);
}

static int init_v3(size_t ranks, size_t nodes, Logger log, void **context)
{
    return init(3, context, 0, ranks, nodes, log, NULL, NULL);
}

static int init_v4(size_t ranks, size_t nodes, Logger log, void **context)
{
    return init(4, context, 0, ranks, nodes, log, NULL, NULL);
}

static int init_v5(void **context, uint64_t id, size_t ranks, size_t nodes, Logger log,
                   void *nvlink_domains, void *model_constants)
{
    return init(5, context, id, ranks, nodes, log, nvlink_domains, model_constants);
}

static int init_v6(void **context, uint64_t id, size_t ranks, size_t nodes, Logger log,
                   void *nvlink_domains, void *model_constants)
{
    return init(6, context, id, ranks, nodes, log, nvlink_domains, model_constants);
}

#pragma GCC visibility push(default)
const Plugin ncclTunerPlugin_v3 = {PLUGIN_NAME, .init_v3 = init_v3, .choose_v3 = choose_v3,
                                   .finalize = finalize};
const Plugin ncclTunerPlugin_v4 = {PLUGIN_NAME, .init_v3 = init_v4, .choose_v4 = choose,
                                   .finalize = finalize};
const Plugin ncclTunerPlugin_v5 = {PLUGIN_NAME, .init_v5 = init_v5, .choose_v4 = choose,
                                   .finalize = finalize};
const Plugin ncclTunerPlugin_v6 = {PLUGIN_NAME, .init_v5 = init_v6, .choose_v4 = choose,
                                   .finalize = finalize, .choose_chunk = choose_chunk};
#pragma GCC visibility pop
