// Deciding whether a world gets the pins.
#include "guard.h"

#include <stdio.h>
#include <string.h>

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
