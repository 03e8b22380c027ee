// What one rank's selector computes from MPI_Init to its first call under each rule. It is built
// into the selector, and sends nothing: the library's own collectives are no part of the figure.
#include <stdlib.h>

#include "files.h"

// Returns how many rules it has written this rank's steps for, or -1.
__attribute__((visibility("default"))) int start(const char *table_path, const char *places_path,
                                                 int nodes, int ppn) {
    static struct table table;
    struct coordinates coordinates = read_coordinates(places_path);
    if (coordinates.ranks != nodes * ppn || read_table(table_path, nodes, ppn, &table) != TABLE_READ)
        return -1;
    struct member *members = calloc(coordinates.ranks, sizeof *members);
    if (!members) return -1;
    for (int rank = 0; rank < coordinates.ranks; rank++) {
        members[rank] = (struct member){coordinates.places[rank], rank};
        members[rank].place.node = rank - rank % ppn;
    }
    sort_members(members, coordinates.ranks);

    int written = 0;
    for (int pattern = 0; pattern < IREDUCE; pattern++)
        for (int i = 0; i < table.own_rule_counts[pattern]; i++) {
            const struct own_rule *rule = &table.own_rules[pattern][i];
            if (!rule->scheme.algorithm || !covers_layout(rule, nodes, ppn)) continue;
            struct team team = {rule->scheme, pattern, members, coordinates.ranks, NULL};
            struct program program;
            if (!write_program(&program, &team, 0, 0)) return -1;
            free_program(&program);
            free(team.prepared);
            written++;
        }
    free(members);
    free(coordinates.places);
    return written;
}
