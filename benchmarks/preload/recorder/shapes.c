#include "shapes.h"

#include <stdint.h>
#include <stdlib.h>

#include "program_mpi.h"
#include "tally.h"

static int world_ranks;
static int *leaders;  // by rank in the world: the first rank on its node
static MPI_Group world_group;
static int shape_key;

// Fetching an attribute costs more than the rest of a call, so recent answers are at hand too. They
// hold until any communicator is freed, since the next one may get its handle.
enum { RECENT_COMMS = 7 };
static uint64_t epoch = 1;
static PER_THREAD struct recent_comm {
    uint64_t epoch;
    MPI_Comm comm;
    struct shape shape;
} recent_comms[RECENT_COMMS];

static int copy_shape(MPI_Comm comm, int key, void *extra, void *shape, void *copy, int *keep) {
    (void)comm, (void)key, (void)extra;
    *(void **)copy = shape;
    *keep = 1;
    return MPI_SUCCESS;
}

static int forget_shape(MPI_Comm comm, int key, void *shape, void *extra) {
    (void)comm, (void)key, (void)shape, (void)extra;
    __atomic_add_fetch(&epoch, 1, __ATOMIC_RELEASE);
    return MPI_SUCCESS;
}

void learn_nodes(void) {
    MPI_Comm node;
    int leader;
    mpi.Comm_rank(MPI_COMM_WORLD, &leader);
    mpi.Comm_size(MPI_COMM_WORLD, &world_ranks);
    mpi.Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    mpi.Bcast(&leader, 1, MPI_INT, 0, node);
    mpi.Comm_free(&node);
    leaders = resized(NULL, world_ranks * sizeof *leaders);
    mpi.Allgather(&leader, 1, MPI_INT, leaders, 1, MPI_INT, MPI_COMM_WORLD);
    mpi.Comm_group(MPI_COMM_WORLD, &world_group);
    mpi.Comm_create_keyval(copy_shape, forget_shape, &shape_key, NULL);
}

static int ascending(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

static struct shape measure(MPI_Comm comm) {
    int is_inter, ranks, nodes = 0, known = 0;
    mpi.Comm_test_inter(comm, &is_inter);
    if (is_inter) return (struct shape){0};
    MPI_Group group;
    mpi.Comm_size(comm, &ranks);
    mpi.Comm_group(comm, &group);
    int *members = resized(NULL, 2 * ranks * sizeof *members), *in_world = members + ranks;
    for (int i = 0; i < ranks; i++) members[i] = i;
    mpi.Group_translate_ranks(group, ranks, members, world_group, in_world);
    mpi.Group_free(&group);
    for (int i = 0; i < ranks; i++)
        if (in_world[i] != MPI_UNDEFINED) members[known++] = leaders[in_world[i]];
    qsort(members, known, sizeof *members, ascending);
    for (int i = 0; i < known; i++) nodes += !i || members[i] != members[i - 1];
    free(members);
    return known == ranks ? (struct shape){ranks, nodes} : (struct shape){0};
}

struct shape shape_of(MPI_Comm comm) {
    struct recent_comm *recent = &recent_comms[(uintptr_t)comm % RECENT_COMMS];
    uint64_t now = __atomic_load_n(&epoch, __ATOMIC_ACQUIRE);
    if (recent->epoch == now && recent->comm == comm) return recent->shape;
    union {
        void *attribute;
        struct shape shape;
    } kept;
    _Static_assert(sizeof kept == sizeof kept.attribute, "a shape is kept in place of a pointer");
    int is_known;
    mpi.Comm_get_attr(comm, shape_key, &kept.attribute, &is_known);
    if (!is_known) {
        kept.shape = measure(comm);
        mpi.Comm_set_attr(comm, shape_key, kept.attribute);
    }
    *recent = (struct recent_comm){now, comm, kept.shape};
    return kept.shape;
}
