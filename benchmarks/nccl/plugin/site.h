/* The tuner that the library would have loaded in our place. */
#pragma once
#include "interface.h"

typedef struct {
    void *library;
    const Plugin *plugin; /* null if the site has none */
    int version;
    void *context;
} SiteTuner;

/* Find it where the library looks, in the newest version of the interface up to the library's. */
SiteTuner open_site_tuner(int newest_version);
void close_site_tuner(const SiteTuner *site);
