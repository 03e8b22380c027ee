// What is kept on each of the program's communicators, from its first call until it is freed.
// Nothing in it lists the ranks, so it stays small in any job.
//
// None gets a communicator of ours, which the library would run out of. All messages travel on one
// copy of the world, where no receive of the program can match them.
#pragma once
#include "standard_mpi.h"
#include "steps/steps.h"

extern MPI_Comm own_world, own_self;

enum { TAGS = 256 };  // in a channel: one for each chunk in flight

// This rank's part in one pattern, under one scheme and from one root.
struct route {
    struct route *next;
    struct scheme scheme;
    enum pattern pattern;
    int root;
    struct program program;  // its peers are ranks of the world
    int most_sends;          // to any one peer
    int *mailboxes;          // by step; NULL unless the algorithm uses the window
    // By its place in a chunk, whose each block is. NULL if they are in the order of the ranks.
    int *rank_with;
};

struct communicator {
    MPI_Comm comm;
    long serial;  // a handle may be used again, but this is not
    int size, rank;
    int nodes, ppn;  // 0 for an intercommunicator, or with a process of another world
    // A channel is a range of tags. Threads may call on several communicators at once, so there
    // each has one to itself. Elsewhere MPI demands an order, and they may share one.
    int channel;
    bool owns_channel, lacks_channel;
    MPI_Datatype valid_type;  // the last reduction that the library was found to accept
    MPI_Op valid_op;
    struct route *routes;  // the latest used comes first
};

// Each returns MPI's error code.
int find_communicator(MPI_Comm comm, struct communicator **found);
int agree_on_channels(MPI_Comm comm, struct communicator *own);
int find_route(struct communicator *own, enum pattern pattern, const struct scheme *scheme,
               int root, const struct route **found);

// Whether the library defines the operation on this datatype. Asking raises no error.
bool is_valid_reduction(struct communicator *own, MPI_Datatype type, MPI_Op op);

static inline int tag_for(const struct communicator *own, int chunk_tag) {
    return own->channel * TAGS + chunk_tag;
}
