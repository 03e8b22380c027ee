#include "site.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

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

SiteTuner open_site_tuner(int newest_version)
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

void close_site_tuner(const SiteTuner *site)
{
    if (site->library)
        dlclose(site->library);
}
