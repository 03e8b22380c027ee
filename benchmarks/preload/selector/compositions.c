// The inner calls go straight to the library, on the program's communicator. They obey its tuning
// files, but never the selector's table, so two compositions cannot call each other.
//
// Libraries mishandle datatypes that differ between ranks, and choose algorithms by arguments that
// MPI tells them to ignore. So all ranks give each inner call the same count of the same plain type.
#include "compositions.h"

#include <limits.h>
#include <string.h>

#include "../algorithms/buffers.h"
#include "../algorithms/scratch.h"
#include "program_mpi.h"

struct job {
    const struct call *call;
    const struct communicator *own;
    const char *in;  // the result's buffer if the call is in place
    char *out;
    int count, bytes;  // of the message, or of one block
    int unit;          // the bytes of one element
    MPI_Datatype type;
    MPI_Op op;
    bool is_plain, is_root;
    void *borrowed[3];
    int loans, error;
    bool is_reported;  // to the communicator's error handler
};

static void note(struct job *job, int error) { job->error = error, job->is_reported = error; }

#define CALL(job, name, ...) \
    (job->error ? (void)0 : note(job, mpi.name(__VA_ARGS__, (MPI_Comm)job->call->comm)))

// Returns scratch memory that lasts until the call ends.
static void *lend(struct job *job, size_t bytes) {
    void *memory = borrow(bytes);
    if (memory) job->borrowed[job->loans++] = memory;
    else job->error = MPI_ERR_NO_MEM;
    return memory;
}

// Between the program's buffers and plain bytes

static void copy(struct job *job, const void *from, int count, MPI_Datatype type, void *to,
                 int to_count, MPI_Datatype to_type) {
    if (!job->error) job->error = convert(job->own, from, count, type, to, to_count, to_type);
}

static char *packed(struct job *job, const void *from, int count, MPI_Datatype type, int bytes) {
    char *buffer = lend(job, bytes);
    copy(job, from, count, type, buffer, bytes, MPI_PACKED);
    return buffer;
}

// Returns a copy of the block that this rank gives to a gathering.
static char *own_block(struct job *job, int count, handle type) {
    if (job->call->in != MPI_IN_PLACE) return packed(job, job->in, count, (MPI_Datatype)type, job->bytes);
    MPI_Aint lower, extent;
    pmpi.Type_get_extent(job->type, &lower, &extent);
    MPI_Aint start = (MPI_Aint)job->out + extent * job->count * job->own->rank;
    return packed(job, (void *)start, job->count, job->type, job->bytes);
}

// Returns where so many blocks of the result can arrive as bytes. `deliver` then hands them over.
static char *landing(struct job *job, int blocks) {
    return job->is_plain ? job->out : lend(job, blocks * job->bytes);
}

static void deliver(struct job *job, const char *from, int blocks) {
    if (from != job->out)
        copy(job, from, blocks * job->bytes, MPI_PACKED, job->out, blocks * job->count, job->type);
}

// Returns the send buffer for a reduction into `out`.
static const void *source(const void *in, const void *out) { return in == out ? MPI_IN_PLACE : in; }

// Returns a count for each rank, followed by an offset for each.
static int *even_shares(struct job *job, int count) {
    int ranks = job->own->size, *shares = lend(job, 2 * ranks * sizeof(int));
    for (int rank = 0; rank < ranks && shares; rank++)
        shares[rank] = count, shares[ranks + rank] = rank * count;
    return shares;
}

// The compositions. Where a message does not divide, the collective itself takes what is left.

static void allreduce_by_reduce_bcast(struct job *job) {
    char *sums = job->is_root ? job->out : NULL;
    CALL(job, Reduce, source(job->in, sums), sums, job->count, job->type, job->op, 0);
    CALL(job, Bcast, job->out, job->count, job->type, 0);
}

static void allreduce_by_shares(struct job *job) {
    int share = job->count / job->own->size, left = job->count % job->own->size;
    int shared_bytes = job->bytes - left * job->unit;
    if (share) {
        char *block = lend(job, share * job->unit);
        CALL(job, Reduce_scatter_block, job->in, block, share, job->type, job->op);
        CALL(job, Allgather, block, share, job->type, job->out, share, job->type);
    }
    if (!left) return;
    char *rest = job->out + shared_bytes;
    CALL(job, Allreduce, source(job->in + shared_bytes, rest), rest, left, job->type, job->op);
}

// MPI_Allreduce is in place on all ranks or on none, but MPI_Reduce on the root alone.
static void reduce_by_allreduce(struct job *job) {
    char *sums = job->is_root && job->in != job->out ? job->out : lend(job, job->bytes);
    CALL(job, Allreduce, job->in, sums, job->count, job->type, job->op);
    if (job->is_root) deliver(job, sums, 1);
}

static void reduce_by_shares(struct job *job) {
    int share = job->count / job->own->size, left = job->count % job->own->size;
    int shared_bytes = job->bytes - left * job->unit, root = job->call->root;
    if (share) {
        char *block = lend(job, share * job->unit);
        CALL(job, Reduce_scatter_block, job->in, block, share, job->type, job->op);
        CALL(job, Gather, block, share, job->type, job->out, share, job->type, root);
    }
    if (!left) return;
    char *rest = job->is_root ? job->out + shared_bytes : NULL;
    CALL(job, Reduce, source(job->in + shared_bytes, rest), rest, left, job->type, job->op, root);
}

// The root's buffer may be read-only, so its part in the allgather ends in scratch memory.
static void bcast_by_shares(struct job *job) {
    int share = job->bytes / job->own->size, left = job->bytes % job->own->size;
    int root = job->call->root;
    char *message = job->is_root && !job->is_plain
                        ? packed(job, job->out, job->count, job->type, job->bytes)
                        : landing(job, 1);
    if (left) CALL(job, Bcast, message + job->bytes - left, left, MPI_BYTE, root);
    if (share) {
        char *block = lend(job, share);
        char *whole = job->is_root && job->is_plain ? lend(job, job->bytes) : message;
        CALL(job, Scatter, message, share, MPI_BYTE, block, share, MPI_BYTE, root);
        CALL(job, Allgather, block, share, MPI_BYTE, whole, share, MPI_BYTE);
    }
    if (!job->is_root) deliver(job, message, 1);
}

static void allgather_by_gather_bcast(struct job *job) {
    int ranks = job->own->size;
    char *block = own_block(job, job->call->in_count, job->call->in_type), *all = landing(job, ranks);
    CALL(job, Gather, block, job->bytes, MPI_BYTE, all, job->bytes, MPI_BYTE, 0);
    CALL(job, Bcast, all, ranks * job->bytes, MPI_BYTE, 0);
    deliver(job, all, ranks);
}

static void allgather_by_allgatherv(struct job *job) {
    int ranks = job->own->size, *shares = even_shares(job, job->bytes);
    char *block = own_block(job, job->call->in_count, job->call->in_type), *all = landing(job, ranks);
    CALL(job, Allgatherv, block, job->bytes, MPI_BYTE, all, shares, shares + ranks, MPI_BYTE);
    deliver(job, all, ranks);
}

static void gather_by_allgather(struct job *job) {
    int ranks = job->own->size;
    char *block = own_block(job, job->count, job->call->type);
    if (job->is_root) {  // the result has a datatype of its own
        job->count = job->call->root_count;
        job->is_plain = is_plain(job->type = (MPI_Datatype)job->call->root_type);
    }
    char *all = job->is_root ? landing(job, ranks) : lend(job, ranks * job->bytes);
    CALL(job, Allgather, block, job->bytes, MPI_BYTE, all, job->bytes, MPI_BYTE);
    if (job->is_root) deliver(job, all, ranks);
}

// The root sends a copy, since some broadcasts write to the root's buffer.
static void scatter_by_bcast(struct job *job) {
    const struct call *call = job->call;
    int ranks = job->own->size, total = ranks * job->bytes;
    MPI_Datatype root_type = (MPI_Datatype)call->root_type;
    char *all = job->is_root ? packed(job, call->in, ranks * call->root_count, root_type, total)
                             : lend(job, total);
    CALL(job, Bcast, all, total, MPI_BYTE, call->root);
    if (job->out != MPI_IN_PLACE) deliver(job, all + job->own->rank * job->bytes, 1);
}

static void keep_share_of_allreduce(struct job *job, int total, int first, int count) {
    char *sums = lend(job, total * job->unit);
    CALL(job, Allreduce, job->in, sums, total, job->type, job->op);
    if (count) copy(job, sums + first * job->unit, count, job->type, job->out, count, job->type);
}

static void blocks_by_allreduce(struct job *job) {
    keep_share_of_allreduce(job, job->own->size * job->count, job->own->rank * job->count, job->count);
}

static void blocks_by_reduce_and_scatter(struct job *job) {
    int ranks = job->own->size;
    char *sums = job->is_root ? lend(job, ranks * job->bytes) : NULL;
    CALL(job, Reduce, job->in, sums, ranks * job->count, job->type, job->op, 0);
    CALL(job, Scatter, sums, job->count, job->type, job->out, job->count, job->type, 0);
}

static void blocks_by_reduce_scatter(struct job *job) {
    int *shares = even_shares(job, job->count);
    CALL(job, Reduce_scatter, source(job->in, job->out), job->out, shares, job->type, job->op);
}

static void shares_by_allreduce(struct job *job) {
    int first = shares_before(job->call, job->own->rank);
    keep_share_of_allreduce(job, job->count, first, shares_before(job->call, job->own->rank + 1) - first);
}

static const struct composition {
    enum collective collective;
    const char *name;
    void (*run)(struct job *job);
} COMPOSITIONS[] = {
    {ALLREDUCE, "by_reduce+bcast", allreduce_by_reduce_bcast},
    {ALLREDUCE, "by_reduce_scatter_block+allgather", allreduce_by_shares},
    {REDUCE, "by_allreduce", reduce_by_allreduce},
    {REDUCE, "by_reduce_scatter_block+gather", reduce_by_shares},
    {BCAST, "by_scatter+allgather", bcast_by_shares},
    {ALLGATHER, "by_gather+bcast", allgather_by_gather_bcast},
    {ALLGATHER, "by_allgatherv", allgather_by_allgatherv},
    {REDUCE_SCATTER_BLOCK, "by_allreduce", blocks_by_allreduce},
    {REDUCE_SCATTER_BLOCK, "by_reduce+scatter", blocks_by_reduce_and_scatter},
    {REDUCE_SCATTER_BLOCK, "by_reduce_scatter", blocks_by_reduce_scatter},
    {REDUCE_SCATTER, "by_allreduce", shares_by_allreduce},
    {GATHER, "by_allgather", gather_by_allgather},
    {SCATTER, "by_bcast", scatter_by_bcast},
    {0},
};

const struct composition *composition_named(enum collective collective, const char *name) {
    for (const struct composition *each = COMPOSITIONS; each->name; each++)
        if (each->collective == collective && !strcmp(each->name, name)) return each;
    return NULL;
}

// Depends only on what MPI requires to be equal on all ranks, or on an argument being wrong.
static bool applies(enum collective collective, const struct call *call, struct communicator *own,
                    int64_t bytes) {
    bool has_blocks = collective != ALLREDUCE && collective != REDUCE && collective != BCAST;
    if (own->size == 1 || !own->nodes || bytes >= INT_MAX / (has_blocks ? own->size : 1)) return false;
    if (call->root < 0 || call->root >= own->size) return false;
    bool is_root = own->rank == call->root, is_to_root = collective == REDUCE || collective == GATHER;
    if (is_to_root && !is_root && call->in == MPI_IN_PLACE) return false;
    if (collective == GATHER && is_root && (MPI_Datatype)call->root_type == MPI_DATATYPE_NULL) return false;
    MPI_Datatype type = (MPI_Datatype)call->type;
    return !is_reduction(collective) || (is_plain(type) && is_valid_reduction(own, type, (MPI_Op)call->op));
}

bool run_composed(enum collective collective, const struct call *call, int64_t bytes, composer *choose,
                  int *error) {
    MPI_Comm comm = (MPI_Comm)call->comm;
    MPI_Datatype type = (MPI_Datatype)call->type;
    struct communicator *own;
    struct job job = {call, .error = find_communicator(comm, &own)};
    if (!job.error) {
        const struct composition *composition = choose(collective, bytes, own->nodes, own->ppn);
        if (!composition || !applies(collective, call, own, bytes)) return false;
        int channel_error = agree_on_channels(comm, own);
        if (own->lacks_channel) return false;
        MPI_Count unit;
        pmpi.Type_size_x(type, &unit);
        job = (struct job){call, own, call->in == MPI_IN_PLACE ? call->out : call->in, call->out,
                           call->count, bytes, unit, type, (MPI_Op)call->op, is_plain(type),
                           own->rank == call->root, .error = channel_error};
        if (!job.error) composition->run(&job);
        for (int loan = 0; loan < job.loans; loan++) give_back(job.borrowed[loan]);
    }
    if ((*error = job.error) && !job.is_reported) pmpi.Comm_call_errhandler(comm, job.error);
    return true;
}
