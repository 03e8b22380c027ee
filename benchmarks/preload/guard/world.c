// Deciding whether a world gets the pins, by its layout before MPI_Init. Ranks that saw different
// layouts would hang, so this uses only what the launcher tells all of them alike.
#include "guard.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_REPLY = 2048 };
enum { UNKNOWN = 0, IRREGULAR = -1 };

// Returns the number that *text starts with, and steps past it and one more character.
// Libc's own parsers are renamed between its versions.
static long take_number(const char **text) {
    long number = 0;
    while (*text && **text >= '0' && **text <= '9') number = 10 * number + *(*text)++ - '0';
    if (*text && **text) ++*text;
    return number;
}

// Returns a variable's number, or 0.
static long number_in(const char *name) {
    const char *text = variable("", name);
    return take_number(&text);
}

// Under MPICH's mpiexec, Slurm's variables describe the step of its proxies.
static bool is_under_hydra(void) { return variable("", "MPI_LOCALNRANKS"); }

// Returns the number of ranks, or 0 if the launcher does not say.
static long world_size(void) {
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

// Returns how many ranks each node has. They are IRREGULAR unless they fill equal nodes.
static long ranks_per_node(void) {
    long ranks = world_size(), pretended_nodes = number_in("MPIR_CVAR_NUM_CLIQUES");
    if (number_in("MPIR_CVAR_NOLOCAL")) return 1;
    if (pretended_nodes > 1) return ranks % pretended_nodes ? IRREGULAR : ranks / pretended_nodes;
    return is_under_hydra() ? ppn_from_hydra(ranks) : ppn_from_slurm(ranks);
}

static bool is_among(const char *layouts) {
    long ranks = world_size(), ppn = ranks_per_node();
    while (*layouts) {
        long their_nodes = take_number(&layouts), their_ppn = take_number(&layouts);
        if (ranks == their_nodes * their_ppn && (ppn == UNKNOWN || ppn == their_ppn)) return true;
    }
    return false;
}

// A rank with no line aborts MPI_Init, and one on a spare line turns the tree into a chain.
static bool places_every_rank(void) {
    FILE *file = fopen(variable("", COORDINATES) ?: "", "r");
    if (!file) return false;
    long unplaced = world_size();
    char line[256];
    while (unplaced && fgets(line, sizeof line, file))
        unplaced -= *line != '#' && !strstr(line, ": -1");
    fclose(file);
    return !unplaced;
}

// The job that it meets may be of any size, and so neither may have a pin.
static bool meets_other_jobs(void) {
    const char *names[] = {"MPI_Comm_connect", "MPI_Comm_accept", "MPI_Comm_join",
                           "mpi_comm_connect", "mpi_comm_accept", "mpi_comm_join"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (program_holds(names[i], true)) return true;
    return false;
}

static bool decide(void) {
    if (setting("", "MPI_TUNER_PIN_ANY_LAYOUT")) return true;
    const char *layouts = setting("", LAYOUTS);
    if (!layouts) return false;
    if (number_in("PMI_SPAWNED")) return true;  // as its parent has: see spawn.c
    return is_among(layouts) && places_every_rank() && !meets_other_jobs();
}

bool world_fits(void) {
    static int fits = -1;
    if (fits < 0) fits = decide();
    return fits;
}

// Its nodes are unknown, so all its ranks share a switch, which gives them an ordinary tree.
char *spawned_coordinates(void) {
    static char path[32];
    if (!number_in("PMI_SPAWNED")) return NULL;
    if (*path) return path;
    FILE *file = tmpfile();
    if (!file) return NULL;
    fputs("# rank: group switch port\n", file);
    for (long rank = 0, ranks = world_size(); rank < ranks; rank++)
        fprintf(file, "%ld: 0 0 -1\n", rank);
    if (fflush(file)) return NULL;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    return path;
}
