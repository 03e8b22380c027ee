// Setting up sorts a communicator's ranks, or has MPICH build a tree. A short-lived communicator
// would never earn that back, so its calls go to the library until they add up to the price.
#include "standing.h"

// A unit is about a microsecond: the least that a rule saves on a call, or on so many of its bytes.
enum { BYTES_PER_UNIT = 16384, BASE_PRICE = 32, RANKS_PER_UNIT = 4 };

static bool is_free, may_race;
static int key;  // its attribute is a standing or, while that is unproven, minus the units so far

// Fetching an attribute costs more than the rest of a call that passes through.
enum { RECENT_COMMS = 251 };
static struct recent_comm {
    MPI_Comm comm;
    enum standing standing;
} recent_comms[RECENT_COMMS];

static struct recent_comm *slot_of(MPI_Comm comm) {
    return &recent_comms[(handle)comm % RECENT_COMMS];
}

// The library gives a freed communicator's handle to the next one.
static int forget_comm(MPI_Comm comm, int keyval, void *attribute, void *extra) {
    (void)keyval, (void)attribute, (void)extra;
    if (!may_race) *slot_of(comm) = (struct recent_comm){0};
    return MPI_SUCCESS;
}

void start_counting(bool at_once, bool has_threads) {
    is_free = at_once;
    may_race = has_threads;
    mpi.Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget_comm, &key, NULL);
}

static intptr_t after_call(MPI_Comm comm, intptr_t units, int64_t bytes) {
    int ranks, relation;
    mpi.Comm_size(comm, &ranks);
    units += 1 + bytes / BYTES_PER_UNIT;
    if (!is_free && units < BASE_PRICE + ranks / RANKS_PER_UNIT) return -units;
    mpi.Comm_compare(comm, MPI_COMM_WORLD, &relation);
    return relation == MPI_CONGRUENT ? LIKE_THE_WORLD : PROVEN;
}

enum standing count_call(MPI_Comm comm, int64_t bytes) {
    if (comm == MPI_COMM_WORLD) return LIKE_THE_WORLD;  // a job sets it up only once
    struct recent_comm *recent = slot_of(comm);
    if (recent->comm == comm) return recent->standing;
    intptr_t kept;
    int is_known;
    if (mpi.Comm_get_attr(comm, key, &kept, &is_known)) return UNPROVEN;
    if (!is_known || kept < 0) {
        kept = after_call(comm, is_known ? -kept : 0, bytes);
        mpi.Comm_set_attr(comm, key, (void *)kept);
    }
    if (kept < 0) return UNPROVEN;
    if (!may_race) *recent = (struct recent_comm){comm, kept};
    return kept;
}
