#include "place.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

static const char *text(const char *variable) { return getenv(variable) ?: ""; }

static int number(const char *variable) { return atoi(text(variable)); }

// MPICH's own variables, and our emulator's for Open MPI, make one machine several nodes. Else -1.
static int pretended_node(int rank, int ranks) {
    int node_ranks = number("MPI_TUNER_RANKS_PER_NODE");
    if (getenv("OMPI_COMM_WORLD_SIZE")) return node_ranks > 0 ? rank / node_ranks : -1;
    if (number("MPIR_CVAR_NOLOCAL")) return rank;
    int nodes = number("MPIR_CVAR_NUM_CLIQUES");
    if (nodes < 2) return -1;
    return number("MPIR_CVAR_CLIQUES_BY_BLOCK") ? (long)rank * nodes / ranks : rank % nodes;
}

struct place place_of(int rank, int ranks) {
    struct place place = {0};
    int hydra_ranks = number("MPI_LOCALNRANKS"), pretended = pretended_node(rank, ranks);
    // Under Hydra, the ranks on mpiexec's own node may be in another Slurm step than the rest.
    if (!hydra_ranks)
        snprintf(place.launch, NAME_BYTES, "%s", getenv("PMIX_NAMESPACE") ?: text("SLURM_STEP_ID"));
    if (pretended < 0) place.node_ranks = hydra_ranks ?: number("OMPI_COMM_WORLD_LOCAL_SIZE");
    // Containers may share a host name, and a launcher may know one machine by several.
    struct utsname machine;
    uname(&machine);
    snprintf(place.node, NAME_BYTES, "%s %s %s %s %d", machine.nodename, text("PMIX_SERVER_URI2"),
             text("MPIR_CVAR_CH3_INTERFACE_HOSTNAME"), text("SLURMD_NODENAME"), pretended);
    return place;
}
