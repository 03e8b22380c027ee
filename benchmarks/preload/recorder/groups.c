#include "groups.h"

#include <stdlib.h>

#include "program_mpi.h"
#include "tally.h"

static MPI_Group world_group;
static int group_key;

// Fetching an attribute costs more than the rest of a call, so recent answers are at hand too. They
// hold until any communicator is freed, since the next one may get its handle.
enum { RECENT_COMMS = 7 };
static uint64_t epoch = 1;
static PER_THREAD struct recent_comm {
    uint64_t epoch;
    MPI_Comm comm;
    uint64_t group;
} recent_comms[RECENT_COMMS];

static int copy_group(MPI_Comm comm, int key, void *extra, void *group, void *copy, int *keep) {
    (void)comm, (void)key, (void)extra;
    *(void **)copy = group;
    *keep = 1;
    return MPI_SUCCESS;
}

static int forget_group(MPI_Comm comm, int key, void *group, void *extra) {
    (void)comm, (void)key, (void)group, (void)extra;
    __atomic_add_fetch(&epoch, 1, __ATOMIC_RELEASE);
    return MPI_SUCCESS;
}

void start_groups(void) {
    mpi.Comm_group(MPI_COMM_WORLD, &world_group);
    mpi.Comm_create_keyval(copy_group, forget_group, &group_key, NULL);
}

static uint64_t scrambled(uint64_t number) {
    for (int i = 0; i < 3; i++) number = (number + 1 + (number >> 31)) * 0x9e3779b97f4a7c15;
    return number;
}

static uint64_t measure(MPI_Comm comm) {
    int is_inter, ranks, known = 0;
    mpi.Comm_test_inter(comm, &is_inter);
    if (is_inter) return 0;
    MPI_Group group;
    mpi.Comm_size(comm, &ranks);
    mpi.Comm_group(comm, &group);
    int *members = resized(NULL, 2 * ranks * sizeof *members), *in_world = members + ranks;
    for (int i = 0; i < ranks; i++) members[i] = i;
    mpi.Group_translate_ranks(group, ranks, members, world_group, in_world);
    mpi.Group_free(&group);
    uint64_t hash = 0;
    while (known < ranks && in_world[known] != MPI_UNDEFINED) hash += scrambled(in_world[known++]);
    free(members);
    return known == ranks ? hash >> RANK_BITS << RANK_BITS | ranks : 0;
}

uint64_t group_of(MPI_Comm comm) {
    struct recent_comm *recent = &recent_comms[(uintptr_t)comm % RECENT_COMMS];
    uint64_t now = __atomic_load_n(&epoch, __ATOMIC_ACQUIRE);
    if (recent->epoch == now && recent->comm == comm) return recent->group;
    union {
        void *attribute;
        uint64_t group;
    } kept;
    _Static_assert(sizeof kept == sizeof kept.attribute, "a group is kept in place of a pointer");
    int is_known;
    mpi.Comm_get_attr(comm, group_key, &kept.attribute, &is_known);
    if (!is_known) {
        kept.group = measure(comm);
        mpi.Comm_set_attr(comm, group_key, kept.attribute);
    }
    *recent = (struct recent_comm){now, comm, kept.group};
    return kept.group;
}
