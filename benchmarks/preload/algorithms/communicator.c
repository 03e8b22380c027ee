#include "communicator.h"

#include <pthread.h>
#include <stdlib.h>

#include "collectives.h"
#include "scratch.h"
#include "survey.h"
#include "window.h"

enum { MOST_CHANNELS = 1 << 16, MOST_ROUTES = 64 };

struct standard_mpi pmpi;
MPI_Comm own_world, own_self;

static bool world_has_threads;
static int key, channels;
static long serials;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // of surveys, and collectives on own_self
static bool is_taken[MOST_CHANNELS];

static void free_routes(struct route *route) {
    for (struct route *next; route; route = next) {
        next = route->next;
        free_program(&route->program);
        free(route->mailboxes);
        free(route->rank_with);
        free(route);
    }
}

// MPI may hold a lock of its own here, so this must not wait for ours.
static int forget(MPI_Comm comm, int keyval, void *attribute, void *extra) {
    (void)comm, (void)keyval, (void)extra;
    struct communicator *own = attribute;
    if (own->owns_channel) __atomic_clear(is_taken + own->channel, __ATOMIC_RELEASE);
    free_routes(own->routes);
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
    world_has_threads = has_threads;
    own_world = quiet_copy(MPI_COMM_WORLD);
    own_self = quiet_copy(MPI_COMM_SELF);
    start_surveys(places);
    pmpi.Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, NULL);
    int *largest_tag, is_known;
    pmpi.Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest_tag, &is_known);
    channels = *largest_tag / TAGS < MOST_CHANNELS ? *largest_tag / TAGS : MOST_CHANNELS;
}

void stop_own(void) {
    stop_surveys();
    free_scratch();
    pmpi.Comm_free(&own_self);
    pmpi.Comm_free(&own_world);
}

static bool find_layout(struct communicator *own) {
    pthread_mutex_lock(&lock);
    own->serial = ++serials;
    const struct survey *survey = survey_of(own);
    // Some programs break MPI's order between overlapping communicators, and get away with it.
    if (survey)
        own->nodes = survey->nodes, own->ppn = survey->ppn, own->channel = survey->hash % channels;
    pthread_mutex_unlock(&lock);
    return survey;
}

int find_communicator(MPI_Comm comm, struct communicator **found) {
    int is_known, is_inter, error = pmpi.Comm_get_attr(comm, key, found, &is_known);
    if (error || is_known) return error;
    struct communicator fresh = {comm, .valid_op = MPI_OP_NULL};
    pmpi.Comm_test_inter(comm, &is_inter);
    pmpi.Comm_size(comm, &fresh.size);
    pmpi.Comm_rank(comm, &fresh.rank);
    if (!(is_inter || find_layout(&fresh)) || !(*found = malloc(sizeof fresh))) return MPI_ERR_NO_MEM;
    **found = fresh;
    return pmpi.Comm_set_attr(comm, key, *found);
}

// Each rank takes its lowest free channel. Until all have the same, they go on from the highest.
int agree_on_channels(MPI_Comm comm, struct communicator *own) {
    for (int channel = 0; world_has_threads && !own->owns_channel && !own->lacks_channel;) {
        while (channel < channels && __atomic_test_and_set(is_taken + channel, __ATOMIC_ACQUIRE))
            channel++;
        int mine[] = {channel, -channel}, most[2];
        own->lacks_channel =
            pmpi.Allreduce(mine, most, 2, MPI_INT, MPI_MAX, comm) || most[0] == channels;
        own->owns_channel = !own->lacks_channel && most[0] == -most[1];
        if (!own->owns_channel && channel < channels)
            __atomic_clear(is_taken + channel, __ATOMIC_RELEASE);
        own->channel = channel = most[0];
    }
    return MPI_SUCCESS;
}

// Counts the earlier messages that go the same way between the same two ranks.
static int earlier_messages(const struct program *program, const struct step *step) {
    int count = 0;
    for (const struct step *other = program->steps; other < step; other++)
        count += other->action == step->action && other->peer == step->peer;
    return count;
}

// A call's messages must fit a mailbox, or else a sender could wait for a receiver that waits for it.
static bool find_ways(struct route *route) {
    const struct program *program = &route->program;
    bool uses_window = route->scheme.algorithm->uses_window && window_bytes;
    if (uses_window && !(route->mailboxes = malloc(program->step_count * sizeof(int)))) return false;
    route->most_sends = 1;
    for (int index = 0; index < program->step_count; index++) {
        const struct step *step = program->steps + index;
        int earlier = is_message(step) ? earlier_messages(program, step) : MAILBOX_CELLS;
        if (step->action == SEND && earlier == route->most_sends) route->most_sends++;
        if (uses_window)
            route->mailboxes[index] =
                earlier < MAILBOX_CELLS ? mailbox_for(step->peer) : NO_MAILBOX;
    }
    return true;
}

static bool find_block_order(struct route *route, const struct team *team) {
    int member = 0;
    while (member < team->size && block_of(team, member) == team->members[member].rank) member++;
    if (member == team->size) return true;
    if (!(route->rank_with = malloc(team->size * sizeof(int)))) return false;
    for (member = 0; member < team->size; member++)
        route->rank_with[block_of(team, member)] = team->members[member].rank;
    return true;
}

// Returns false without memory.
static bool write_route(struct route *route, const struct communicator *own) {
    struct survey *survey = survey_of(own);
    struct team *team = survey ? team_of(survey, route->pattern, &route->scheme) : NULL;
    struct program *program = &route->program;
    if (!team ||
        !write_program(program, team, survey->member_of[own->rank], survey->member_of[route->root]))
        return false;
    for (struct step *step = program->steps; step < program->steps + program->step_count; step++)
        if (is_message(step)) step->peer = survey->world_rank_of[team->members[step->peer].rank];
    if (!find_ways(route)) return false;
    bool needs_order =
        has_blocks(route->pattern) && (!is_rooted(route->pattern) || own->rank == route->root);
    if (needs_order && !find_block_order(route, team)) return false;
    // What it has prepared is worth keeping only where another root may come.
    if (!is_rooted(route->pattern)) free(team->prepared), team->prepared = NULL;
    return true;
}

int find_route(struct communicator *own, enum pattern pattern, const struct scheme *scheme,
               int root, const struct route **found) {
    struct route **link = &own->routes, *route;
    for (int count = 1; (route = *link); link = &route->next, count++) {
        if (route->pattern == pattern && route->root == root &&
            have_same_steps(&route->scheme, scheme))
            break;
        if (count == MOST_ROUTES - 1 && route->next) free_routes(route->next), route->next = NULL;
    }
    if (route) {
        *link = route->next;
    } else {
        if (!(route = malloc(sizeof *route))) return MPI_ERR_NO_MEM;
        *route = (struct route){.scheme = *scheme, .pattern = pattern, .root = root};
        pthread_mutex_lock(&lock);
        bool is_written = write_route(route, own);
        pthread_mutex_unlock(&lock);
        if (!is_written) return free_routes(route), MPI_ERR_NO_MEM;
    }
    route->next = own->routes;
    *found = own->routes = route;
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
