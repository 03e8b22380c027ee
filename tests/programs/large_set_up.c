// What one rank of a large communicator works out before its first call, without MPI.
#include <stdlib.h>

#include "../../benchmarks/preload/algorithms/steps/steps.h"

// Under -fsanitize-coverage=trace-pc, the compiler calls this in every basic block.
long blocks_run;
__attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_pc(void) { blocks_run++; }

// Returns the rank's number of steps.
int set_up(int ranks, const char *modes, enum pattern pattern) {
    struct member *members = malloc(ranks * sizeof *members);
    for (int rank = 0; rank < ranks; rank++) {
        int node = rank / 7, network_switch = node * 7919L % 1000;
        members[rank] = (struct member){{network_switch % 37, network_switch, node}, rank};
    }
    sort_members(members, ranks);
    struct team team = {scheme_of("levels", modes, 16, 0), pattern, members, ranks, NULL};
    struct program program;
    write_program(&program, &team, ranks / 2, ranks / 3);
    for (int member = 0; has_blocks(pattern) && member < ranks; member++)
        members[block_of(&team, member)].rank = member;
    int steps = program.step_count;
    free_program(&program);
    free(team.prepared);
    free(members);
    return steps;
}
