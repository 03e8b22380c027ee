// What is kept on each of the program's communicators, from its first call until it is freed.
//
// None gets a communicator of ours, which the library would run out of. All messages travel on one
// copy of the world, where no receive of the program can match them.
#pragma once
#include "standard_mpi.h"
#include "steps/steps.h"

extern MPI_Comm own_world, own_self;

enum { TAGS = 256 };  // in a channel: one for each chunk in flight

// One pattern under one scheme.
struct route {
    struct route *next;
    struct team team;  // what it has prepared is kept only where another root may come
    int *rank_with;    // by the place of its block in a chunk, for the patterns of blocks
    int root;          // the rank that the program is written for, or -1
    struct program program;
};

struct communicator {
    int size, rank;
    int nodes, ppn;  // 0 for an intercommunicator, or with a process of another world
    struct member *members;
    int *member_of, *world_rank_of;  // by rank
    // Threads may call on several communicators at once, so there each rank has a channel for
    // each, which is a range of tags. Elsewhere MPI demands an order, and one channel serves all.
    int channel, *channel_of;  // by rank; NULL without threads, or before the first call
    bool lacks_channel;
    MPI_Datatype valid_type;  // the last reduction that the library was found to accept
    MPI_Op valid_op;
    struct route *routes;
};

// Each returns MPI's error code.
int find_communicator(MPI_Comm comm, struct communicator **found);
int agree_on_channels(MPI_Comm comm, struct communicator *own);
int find_route(struct communicator *own, enum pattern pattern, const struct scheme *scheme,
               int root, struct route **found);

// Whether the library defines the operation on this datatype. Asking raises no error.
bool is_valid_reduction(struct communicator *own, MPI_Datatype type, MPI_Op op);

static inline int tag_for(const struct communicator *own, int receiver, int chunk_tag) {
    return (own->channel_of ? own->channel_of[receiver] : own->channel) * TAGS + chunk_tag;
}
