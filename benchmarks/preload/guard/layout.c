// A world's layout before MPI_Init. Ranks that saw different ones would hang, so this uses only
// what the launcher tells all of them alike.
#include "guard.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_REPLY = 2048 };

// Libc's own parsers are renamed between its versions.
long take_number(const char **text) {
    long number = 0;
    while (*text && **text >= '0' && **text <= '9') number = 10 * number + *(*text)++ - '0';
    if (*text && **text) ++*text;
    return number;
}

long number_in(const char *name) {
    const char *text = variable("", name);
    return take_number(&text);
}

// Under MPICH's mpiexec, Slurm's variables describe the step of its proxies.
static bool is_under_hydra(void) { return variable("", "MPI_LOCALNRANKS"); }

long world_size(void) {
    return number_in("PMI_SIZE") ?: is_under_hydra() ? 0 : number_in("SLURM_STEP_NUM_TASKS");
}

// Reads one line of PMI, and returns what follows `key` in it.
static char *reply_after(const char *key, int channel, char *line) {
    int length = 0;
    while (length < MOST_REPLY - 1 && read(channel, line + length, 1) == 1 && line[length] != '\n')
        length++;
    line[length] = 0;
    char *found = strstr(line, key);
    return found ? found + strlen(key) : NULL;
}

// Asks for the map that MPI_Init is about to ask for: (vector,(FIRST NODE,NODES,RANKS ON EACH)...
static long ppn_from_hydra(long ranks) {
    if (number_in("MPI_LOCALNRANKS") == ranks) return ranks;
    // A process with no MPI must leave the channel alone.
    if (!variable("", "PMI_FD") || !next_symbol("PMPI_Init")) return UNKNOWN;
    int channel = number_in("PMI_FD");
    char line[MOST_REPLY];
    dprintf(channel, "cmd=get_my_kvsname\n");
    const char *space = reply_after("kvsname=", channel, line);
    if (!space) return UNKNOWN;
    dprintf(channel, "cmd=get kvsname=%.*s key=PMI_process_mapping\n",
            (int)strcspn(space, " "), space);
    const char *block = reply_after("(vector,(0,", channel, line);
    long nodes = take_number(&block), ppn = take_number(&block);
    return ppn && nodes * ppn >= ranks ? ppn : IRREGULAR;
}

static long ppn_from_slurm(long ranks) {
    const char *counts = variable("", "SLURM_STEP_TASKS_PER_NODE");  // such as 2(x3),1
    if (variable("", "SLURM_HET_SIZE")) return IRREGULAR;
    if (!counts) return UNKNOWN;
    long ppn = take_number(&counts);
    long nodes = *counts++ == 'x' ? take_number(&counts) : 1;
    return nodes * ppn == ranks ? ppn : IRREGULAR;
}

long ranks_per_node(void) {
    long ranks = world_size(), pretended_nodes = number_in("MPIR_CVAR_NUM_CLIQUES");
    if (number_in("MPIR_CVAR_NOLOCAL")) return 1;
    if (pretended_nodes > 1) return ranks % pretended_nodes ? IRREGULAR : ranks / pretended_nodes;
    return is_under_hydra() ? ppn_from_hydra(ranks) : ppn_from_slurm(ranks);
}
