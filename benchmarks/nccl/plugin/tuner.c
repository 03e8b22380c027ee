/* A tuner plugin for NCCL and RCCL. It applies an exported file to calls like those that were
 * timed, and leaves every other call to the site's own tuner, or else to the library. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "rows.h"

/* The tuner that the library would have loaded in our place. */
typedef struct {
    void *library;
    const Plugin *plugin; /* null if the site has none */
    int version;
    void *context;
} SiteTuner;

/* One for each communicator. */
typedef struct {
    Row *rows;
    SiteTuner site;
} Tuner;

/* Open a plugin by its file's name, by its short name or, given none, by the default name. */
static void *open_plugin(const char *kind, const char *name, int flags)
{
    static const char *const prefixes[] = {"libnccl", "librccl"};
    void *library = *name ? dlopen(name, flags) : NULL;
    for (int index = 0; !library && index < 2; index++) {
        char file[PATH_MAX];
        snprintf(file, sizeof file, "%s-%s%s%s.so", prefixes[index], kind, *name ? "-" : "", name);
        library = dlopen(file, flags);
    }
    return library;
}

/* Return the network plugin that the library has loaded, which may hold a tuner too. */
static void *loaded_network_plugin(void)
{
    const char *listed = getenv("NCCL_NET_PLUGIN");
    char names[PATH_MAX], *rest = names;
    snprintf(names, sizeof names, "%s", listed ? listed : "");
    void *library = NULL;
    while (rest && !library)
        library = open_plugin("net", strsep(&rest, ","), RTLD_NOW | RTLD_NOLOAD);
    return library;
}

/* Find the site's tuner where the library looks, in the newest interface up to the library's. */
static SiteTuner open_site_tuner(int newest_version)
{
    SiteTuner site = {0};
    const char *name = getenv("MPI_TUNER_SITE_PLUGIN");
    if (name && strcasecmp(name, "none") == 0)
        return site;
    site.library = open_plugin("tuner", name ? name : "", RTLD_NOW);
    if (!site.library)
        site.library = loaded_network_plugin();
    for (int version = newest_version; site.library && !site.plugin && version >= 3; version--) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "ncclTunerPlugin_v%d", version);
        site.plugin = dlsym(site.library, symbol);
        site.version = version;
    }
    if (site.plugin && strcmp(site.plugin->name, PLUGIN_NAME) == 0)
        site.plugin = NULL; /* a copy of ours would look for itself without end */
    return site;
}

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
    if (tuner->site.library)
        dlclose(tuner->site.library);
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
