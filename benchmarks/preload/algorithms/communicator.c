#include "communicator.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "collectives.h"

enum { MOST_CHANNELS = 1 << 16, NO_CHANNEL = -1 };

struct standard_mpi pmpi;
MPI_Comm own_world, own_self;

static MPI_Group world_group;
static const struct place *world_places;
static bool world_has_threads;
static int key, channels;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // of collectives on own_self
static bool is_taken[MOST_CHANNELS];

static int forget(MPI_Comm comm, int keyval, void *attribute, void *extra) {
    (void)comm, (void)keyval, (void)extra;
    struct communicator *own = attribute;
    if (own->channel_of && own->channel != NO_CHANNEL)
        __atomic_clear(is_taken + own->channel, __ATOMIC_RELEASE);
    for (struct route *route = own->routes, *next; route; route = next) {
        next = route->next;
        free_program(&route->program);
        free(route->team.prepared);
        free(route->rank_with);
        free(route);
    }
    free(own->channel_of);
    free(own);
    return MPI_SUCCESS;
}

static MPI_Comm quiet_copy(MPI_Comm comm) {
    pmpi.Comm_dup(comm, &comm);
    pmpi.Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return comm;
}

void start_own(const struct place *places, bool has_threads) {
#define BIND(name) pmpi.name = find_next_symbol("PMPI_" #name) ?: give_up("PMPI_" #name);
    STANDARD_FUNCTIONS(BIND)
    world_places = places;
    world_has_threads = has_threads;
    own_world = quiet_copy(MPI_COMM_WORLD);
    own_self = quiet_copy(MPI_COMM_SELF);
    pmpi.Comm_group(MPI_COMM_WORLD, &world_group);
    pmpi.Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, NULL);
    int *largest_tag, is_known;
    pmpi.Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest_tag, &is_known);
    channels = *largest_tag / TAGS < MOST_CHANNELS ? *largest_tag / TAGS : MOST_CHANNELS;
}

void stop_own(void) {
    pmpi.Group_free(&world_group);
    pmpi.Comm_free(&own_self);
    pmpi.Comm_free(&own_world);
}

// It sends no message, so a program that makes many communicators waits for none.
static void survey(MPI_Comm comm, struct communicator *own) {
    MPI_Group group;
    for (int rank = 0; rank < own->size; rank++) own->member_of[rank] = rank;
    pmpi.Comm_group(comm, &group);
    pmpi.Group_translate_ranks(group, own->size, own->member_of, world_group, own->world_rank_of);
    pmpi.Group_free(&group);
    uint32_t hash = 0;
    for (int rank = 0; rank < own->size; rank++) {
        if (own->world_rank_of[rank] == MPI_UNDEFINED) return;
        own->members[rank] = (struct member){world_places[own->world_rank_of[rank]], rank};
        hash = hash * 31 + own->world_rank_of[rank] + 1;
    }
    // Some programs break MPI's order between overlapping communicators, and get away with it.
    own->channel = hash % channels;
    sort_members(own->members, own->size);
    for (int i = 0, on_node = 0; i < own->size; i++) {
        own->member_of[own->members[i].rank] = i;
        if (!i || own->members[i].place.node != own->members[i - 1].place.node)
            own->nodes++, on_node = 0;
        if (++on_node > own->ppn) own->ppn = on_node;
    }
}

int find_communicator(MPI_Comm comm, struct communicator **found) {
    int is_known, is_inter, size, error = pmpi.Comm_get_attr(comm, key, found, &is_known);
    if (error || is_known) return error;
    pmpi.Comm_test_inter(comm, &is_inter);
    pmpi.Comm_size(comm, &size);
    struct communicator *own = malloc(sizeof *own + size * (sizeof(struct member) + 2 * sizeof(int)));
    if (!own) return MPI_ERR_NO_MEM;
    *own = (struct communicator){size, .members = (void *)(own + 1), .valid_op = MPI_OP_NULL};
    own->member_of = (void *)(own->members + size);
    own->world_rank_of = own->member_of + size;
    pmpi.Comm_rank(comm, &own->rank);
    if (!is_inter) survey(comm, own);
    return pmpi.Comm_set_attr(comm, key, *found = own);
}

int agree_on_channels(MPI_Comm comm, struct communicator *own) {
    if (!world_has_threads || own->channel_of) return MPI_SUCCESS;
    if (!(own->channel_of = calloc(own->size, sizeof(int)))) return MPI_ERR_NO_MEM;
    int channel = 0;
    while (channel < channels && __atomic_test_and_set(is_taken + channel, __ATOMIC_ACQUIRE))
        channel++;
    own->channel = channel < channels ? channel : NO_CHANNEL;
    own->lacks_channel = pmpi.Allgather(&own->channel, 1, MPI_INT, own->channel_of, 1, MPI_INT, comm);
    for (int rank = 0; rank < own->size; rank++)
        own->lacks_channel |= own->channel_of[rank] == NO_CHANNEL;
    return MPI_SUCCESS;
}

// The chunk size changes no step.
static bool serves(const struct team *team, enum pattern pattern, const struct scheme *scheme) {
    return team->pattern == pattern && team->scheme.algorithm == scheme->algorithm &&
           team->scheme.radix == scheme->radix && !memcmp(team->scheme.modes, scheme->modes, LEVELS);
}

int find_route(struct communicator *own, enum pattern pattern, const struct scheme *scheme,
               int root, struct route **found) {
    struct route *route = own->routes;
    while (route && !serves(&route->team, pattern, scheme)) route = route->next;
    if (!route) {
        if (!(route = malloc(sizeof *route))) return MPI_ERR_NO_MEM;
        struct team team = {*scheme, pattern, own->members, own->size, NULL};
        *route = (struct route){own->routes, team, .root = -1};
        own->routes = route;
    }
    *found = route;
    if (route->root == root) return MPI_SUCCESS;

    route->root = -1;
    free_program(&route->program);
    if (!write_program(&route->program, &route->team, own->member_of[own->rank], own->member_of[root]))
        return MPI_ERR_NO_MEM;
    if (has_blocks(pattern)) {
        if (!(route->rank_with = malloc(own->size * sizeof(int)))) return MPI_ERR_NO_MEM;
        for (int member = 0; member < own->size; member++)
            route->rank_with[block_of(&route->team, member)] = own->members[member].rank;
    }
    route->root = root;
    if (!is_rooted(pattern)) free(route->team.prepared), route->team.prepared = NULL;
    return MPI_SUCCESS;
}

// MPI_Reduce_local would report to the world's handler, not to that of the call's communicator.
bool is_valid_reduction(struct communicator *own, MPI_Datatype type, MPI_Op op) {
    if (own->valid_type == type && own->valid_op == op) return true;
    long double in[4] = {0}, out[4];  // room for any predefined datatype
    pthread_mutex_lock(&lock);
    bool is_valid = !pmpi.Reduce(in, out, 1, type, op, 0, own_self);
    pthread_mutex_unlock(&lock);
    if (is_valid) own->valid_type = type, own->valid_op = op;
    return is_valid;
}
