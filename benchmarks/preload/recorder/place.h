// Where this rank runs, as its launcher tells it. Asking MPI would take a collective call, which
// ranks without the recorder would not join.
#pragma once

enum { NAME_BYTES = 512 };

struct place {
    char launch[NAME_BYTES];  // the same on all of a job's ranks; empty if the launcher has none
    char node[NAME_BYTES];    // the same on all of a node's ranks
    int node_ranks;           // 0 if unknown
};

struct place place_of(int rank, int ranks);
