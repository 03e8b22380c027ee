// Runs within Open MPI's mpirun, and hands every node the variables that benchmarks/preload/loader.py
// lists. Over ssh, mpirun forwards only those that start with OMPI_.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "next.h"

#define LIST_VARIABLE "OMPI_MPI_TUNER_FORWARDED"
#define PATTERNS_VARIABLE "PMIX_MCA_pmdl_ompi_include_envars"

static void for_each_listed(void (*forward)(const char *name, void *context), void *context) {
    char *names = strdup(getenv(LIST_VARIABLE) ?: "");
    for (char *rest = names, *name; (name = strsep(&rest, ",:"));)
        if (getenv(name)) forward(name, context);
    free(names);
}

static bool assigns(const char *list, const char *name) {
    const char *found = list ? strstr(list, name) : NULL;
    return found && found[strlen(name)] == '=';
}

// A pattern would override a value in the user's own list, which reaches every node anyway.
static void add_to_patterns(const char *name, void *arguments) {
    if (assigns(getenv("OMPI_MCA_mca_base_env_list"), name)) return;
    for (char **word = arguments; *word; word++)
        if (!strcmp(*word, "mca_base_env_list") && assigns(word[1], name)) return;
    char *patterns;
    if (asprintf(&patterns, "%s,%s", getenv(PATTERNS_VARIABLE) ?: "OMPI_*,OPAL_*", name) < 0) return;
    setenv(PATTERNS_VARIABLE, patterns, true);
    free(patterns);
}

// Open MPI 5 forwards what matches PMIx's patterns. Setting mca_base_env_list would hide a site's.
__attribute__((constructor)) static void extend_patterns(int count, char **arguments) {
    if (count && getenv(LIST_VARIABLE) && dlsym(RTLD_DEFAULT, "prte_init"))
        for_each_listed(add_to_patterns, arguments);
}

// Open MPI 4 refuses mca_base_env_list beside -x, and a file of -x lines beside that list. So the
// variables are added as it copies our list of them into the ranks' environment.
EXPORT int opal_setenv(const char *name, const char *value, bool overwrite, char ***environment);

static void add_to_environment(const char *name, void *environment) {
    NEXT(opal_setenv)(name, getenv(name), false, environment);
}

int opal_setenv(const char *name, const char *value, bool overwrite, char ***environment) {
    if (!strcmp(name, LIST_VARIABLE)) for_each_listed(add_to_environment, environment);
    return NEXT(opal_setenv)(name, value, overwrite, environment);
}
