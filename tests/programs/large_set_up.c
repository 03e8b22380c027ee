// What one rank of a large communicator works out before its first call, without MPI.
#include <stdlib.h>

#include "../../benchmarks/preload/algorithms/steps.h"

// Under -fsanitize-coverage=trace-pc, the compiler calls this in every basic block.
long blocks_run;
__attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_pc(void) { blocks_run++; }

// Returns the rank's number of transfers.
int set_up(int ranks, const struct scheme *scheme, enum pattern pattern) {
    struct member *members = malloc(ranks * sizeof *members);
    for (int rank = 0; rank < ranks; rank++) {
        int node = rank / 7, network_switch = node * 7919L % 1000;
        members[rank] = (struct member){{network_switch % 37, network_switch, node}, rank};
    }
    sort_members(members, ranks);
    struct unit *all = nest(members, ranks, scheme);
    for (int share = 0; has_blocks(pattern) && share < ranks; share++)
        members[holder_of(all, share)].rank = share;
    struct program program;
    write_program(&program, all, pattern, ranks / 2, ranks / 3);
    int transfers = program.transfer_count;
    free_program(&program);
    free(all);
    free(members);
    return transfers;
}
