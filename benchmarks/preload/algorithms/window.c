// Each rank's part of the window has a ring of cells for each sender on the node.
#include "window.h"

#include <stdlib.h>
#include <string.h>

#include "communicator.h"
#include "scratch.h"

enum { BYTES_PER_RANK = 128 << 10, MOST_MESSAGE_BYTES = 8 << 10, SPINS = 1000, DISCARDED = -1 };

struct cell {
    uint32_t count;  // of the messages that were posted to its ring, up to this one
    int tag;
    char data[];
};

struct ring {
    uint32_t freed;  // so many messages, from the first, have left their cells
    _Alignas(ALIGNMENT) char cells[];
};

struct mailbox {
    int world_rank;
    struct ring *in, *out;
    uint32_t posted, seen_freed;  // of `out`
};

int window_bytes;

static MPI_Win window;
static struct mailbox *mailboxes;
static int mailbox_count, own_world_rank;

static size_t cell_bytes(void) { return aligned(sizeof(struct cell) + window_bytes); }

static size_t ring_bytes(void) { return sizeof(struct ring) + MAILBOX_CELLS * cell_bytes(); }

// The library need not align a rank's part, but all ranks see it at the same offset in a page.
static struct ring *ring_of(int receiver, int sender) {
    MPI_Aint bytes;
    int unit;
    char *part;
    pmpi.Win_shared_query(window, receiver, &bytes, &unit, &part);
    return (struct ring *)(aligned((size_t)part) + sender * ring_bytes());
}

static void set_up_mailboxes(MPI_Comm node) {
    MPI_Group group, world_group;
    int self;
    pmpi.Comm_rank(node, &self);
    pmpi.Comm_rank(own_world, &own_world_rank);
    pmpi.Comm_group(node, &group);
    pmpi.Comm_group(own_world, &world_group);
    for (int peer = 0; peer < mailbox_count; peer++) {
        mailboxes[peer] = (struct mailbox){.in = ring_of(self, peer), .out = ring_of(peer, self)};
        pmpi.Group_translate_ranks(group, 1, &peer, world_group, &mailboxes[peer].world_rank);
        memset(mailboxes[peer].in, 0, ring_bytes());
    }
    pmpi.Group_free(&group);
    pmpi.Group_free(&world_group);
}

// Where the library gives no window, the node's ranks send messages instead.
void open_window(void) {
    MPI_Comm node;
    pmpi.Comm_split_type(own_world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    pmpi.Comm_size(node, &mailbox_count);
    window_bytes = MOST_MESSAGE_BYTES;
    while (window_bytes * MAILBOX_CELLS * mailbox_count > BYTES_PER_RANK) window_bytes /= 2;
    void *part;
    int has_failed = mailbox_count == 1 ||
                     pmpi.Win_allocate_shared(mailbox_count * ring_bytes() + ALIGNMENT, 1,
                                              MPI_INFO_NULL, node, &part, &window) ||
                     !(mailboxes = malloc(mailbox_count * sizeof *mailboxes));
    if (!has_failed) set_up_mailboxes(node);
    // This also keeps every rank from posting before all rings are cleared.
    pmpi.Allreduce(MPI_IN_PLACE, &has_failed, 1, MPI_INT, MPI_MAX, node);
    if (has_failed) window_bytes = mailbox_count = 0;
    pmpi.Comm_free(&node);
}

void close_window(void) {
    if (mailbox_count) pmpi.Win_free(&window);
    free(mailboxes);
}

int mailbox_for(int world_rank) {
    for (int mailbox = 0; mailbox < mailbox_count; mailbox++)
        if (mailboxes[mailbox].world_rank == world_rank) return mailbox;
    return NO_MAILBOX;
}

static struct cell *cell_of(struct ring *ring, uint32_t count) {
    return (struct cell *)(ring->cells + count % MAILBOX_CELLS * cell_bytes());
}

// The peer may be waiting for a message that only moves while this rank is inside MPI. No rank
// sends to itself there, so the probe finds nothing and polls.
static void keep_mpi_going(unsigned spins) {
    int unused;
    if (spins % SPINS == 0) pmpi.Iprobe(own_world_rank, 0, own_world, &unused, MPI_STATUS_IGNORE);
}

char *next_room(int mailbox) {
    struct mailbox *box = mailboxes + mailbox;
    for (unsigned spins = 1; box->posted - box->seen_freed == MAILBOX_CELLS; keep_mpi_going(spins++))
        box->seen_freed = __atomic_load_n(&box->out->freed, __ATOMIC_ACQUIRE);
    return cell_of(box->out, box->posted + 1)->data;
}

void post(int mailbox, int tag) {
    struct mailbox *box = mailboxes + mailbox;
    struct cell *cell = cell_of(box->out, ++box->posted);
    cell->tag = tag;
    __atomic_store_n(&cell->count, box->posted, __ATOMIC_RELEASE);
}

static bool is_posted(struct ring *ring, uint32_t count) {
    return __atomic_load_n(&cell_of(ring, count)->count, __ATOMIC_ACQUIRE) == count;
}

const char *next_message(int mailbox, int tag) {
    struct ring *ring = mailboxes[mailbox].in;
    for (unsigned spins = 1;; keep_mpi_going(spins++))
        for (uint32_t count = ring->freed + 1; is_posted(ring, count); count++)
            if (cell_of(ring, count)->tag == tag) return cell_of(ring, count)->data;
}

void discard_message(int mailbox, const char *message) {
    struct ring *ring = mailboxes[mailbox].in;
    struct cell *cell = (struct cell *)(message - offsetof(struct cell, data));
    if (cell != cell_of(ring, ring->freed + 1)) {
        cell->tag = DISCARDED;  // until the older ones have left too
        return;
    }
    uint32_t freed = ring->freed + 1;
    while (is_posted(ring, freed + 1) && cell_of(ring, freed + 1)->tag == DISCARDED) freed++;
    __atomic_store_n(&ring->freed, freed, __ATOMIC_RELEASE);
}
