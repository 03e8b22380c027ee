// From MPI's arguments to a stream of contiguous elements, and back.
//
// Whether a call is ours depends only on what MPI requires to be equal on all ranks, or on an
// argument being wrong, which the library then reports.
#include "collectives.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "pipeline.h"

struct job {
    const struct call *call;
    struct communicator *own;
    const struct route *route;
    struct stream stream;
    int bytes;  // of the message, or of one block
    bool is_plain;
    char *staged[3];
    int stagings, error;
};

// Predefined, and without gaps.
static bool is_plain(MPI_Datatype type) {
    int combiner;
#if MPI_VERSION >= 4
    MPI_Count unused;
    pmpi.Type_get_envelope_c(type, &unused, &unused, &unused, &unused, &combiner);
#else
    int unused;
    pmpi.Type_get_envelope(type, &unused, &unused, &unused, &combiner);
#endif
    MPI_Count size;
    MPI_Aint lower, extent;
    pmpi.Type_size_x(type, &size);
    pmpi.Type_get_extent(type, &lower, &extent);
    return combiner == MPI_COMBINER_NAMED && size == extent;
}

static char *stage(struct job *job, size_t bytes) {
    char *buffer = job->staged[job->stagings++] = malloc(bytes);
    if (!buffer) job->error = MPI_ERR_NO_MEM;
    return buffer;
}

// A message to oneself converts any datatype, from any memory. On a larger communicator, MPICH
// would cut it into cells, and refuse one that ends within an element.
static void copy(struct job *job, const void *from, int count, MPI_Datatype type, void *to,
                 int to_count, MPI_Datatype to_type) {
    int tag = tag_for(job->own, job->own->rank, 0);
    if (!job->error)
        job->error = pmpi.Sendrecv(from, count, type, 0, tag, to, to_count, to_type, 0, tag,
                                   own_self, MPI_STATUS_IGNORE);
}

static char *packed(struct job *job, const void *from, int count, handle type, int bytes) {
    char *buffer = stage(job, bytes);
    copy(job, from, count, (MPI_Datatype)type, buffer, bytes, MPI_PACKED);
    return buffer;
}

static void run(struct job *job, const void *in, void *out) {
    job->stream.in = in;
    job->stream.out = out;
    if (job->error) return;
    job->error = run_program(job->own, job->route, &job->stream);
    if (job->error) job->stagings = 0;  // MPI may still use them
}

// A chunk holds a slice of every block, in the order that the algorithm has for them.
static void reorder(const struct job *job, char *by_rank, char *by_chunk, bool to_chunks) {
    int ranks = job->own->size;
    int64_t slice = job->stream.chunk_elements / ranks * job->stream.element_bytes;
    for (int64_t start = 0; start < job->bytes && !job->error; start += slice) {
        size_t bytes = job->bytes - start < slice ? job->bytes - start : slice;
        for (int place = 0; place < ranks; place++, by_chunk += bytes) {
            char *block = by_rank + (size_t)job->route->rank_with[place] * job->bytes + start;
            memcpy(to_chunks ? by_chunk : block, to_chunks ? block : by_chunk, bytes);
        }
    }
}

static void reduce(struct job *job) {
    const struct call *call = job->call;
    bool in_place = call->in == MPI_IN_PLACE;
    run(job, in_place ? packed(job, call->out, call->count, call->type, job->bytes) : call->in,
        call->out);
}

static void bcast(struct job *job) {
    const struct call *call = job->call;
    bool is_root = job->own->rank == call->root;
    char *buffer = job->is_plain ? call->out
                   : is_root     ? packed(job, call->out, call->count, call->type, job->bytes)
                                 : stage(job, job->bytes);
    run(job, buffer, buffer);
    if (!job->is_plain && !is_root)
        copy(job, buffer, job->bytes, MPI_PACKED, call->out, call->count, (MPI_Datatype)call->type);
}

static void allgather(struct job *job) {
    const struct call *call = job->call;
    MPI_Datatype type = (MPI_Datatype)call->type;
    MPI_Aint lower, extent;
    pmpi.Type_get_extent(type, &lower, &extent);
    int ranks = job->own->size, total = ranks * job->bytes;
    void *in_place = (void *)((MPI_Aint)call->out + job->own->rank * call->count * extent);
    char *block = call->in == MPI_IN_PLACE
                      ? packed(job, in_place, call->count, call->type, job->bytes)
                      : packed(job, call->in, call->in_count, call->in_type, job->bytes);
    char *by_chunk = stage(job, total), *by_rank = stage(job, total);
    run(job, block, by_chunk);
    reorder(job, by_rank, by_chunk, false);
    copy(job, by_rank, total, MPI_PACKED, call->out, ranks * call->count, type);
}

static void reduce_scatter_block(struct job *job) {
    const struct call *call = job->call;
    int ranks = job->own->size, total = ranks * job->bytes;
    const void *in = call->in == MPI_IN_PLACE ? call->out : call->in;
    char *by_rank = packed(job, in, ranks * call->count, call->type, total);
    char *by_chunk = stage(job, total);
    reorder(job, by_rank, by_chunk, true);
    run(job, by_chunk, call->out);
}

static bool reduces(enum pattern pattern) { return pattern != FROM_ROOT && pattern != GATHER_BLOCKS; }

static bool has_sound_arguments(enum pattern pattern, const struct job *job) {
    const struct call *call = job->call;
    if (call->root < 0 || call->root >= job->own->size) return false;
    if (pattern == TO_ROOT && job->own->rank != call->root)
        return call->in && call->in != MPI_IN_PLACE;
    // A null pointer may be MPI_BOTTOM, but only with a derived datatype.
    if (call->out == MPI_IN_PLACE || (!call->out && job->is_plain)) return false;
    return pattern == FROM_ROOT || (call->in != call->out && call->in) || !reduces(pattern);
}

bool run_own(enum pattern pattern, const struct call *call, int64_t bytes, chooser *choose,
             int *error) {
    static void (*const COLLECTIVES[])(struct job *) = {
        [TO_ALL] = reduce,           [TO_ROOT] = reduce,
        [FROM_ROOT] = bcast,         [GATHER_BLOCKS] = allgather,
        [SCATTER_BLOCKS] = reduce_scatter_block};
    MPI_Comm comm = (MPI_Comm)call->comm;
    MPI_Datatype type = (MPI_Datatype)call->type;
    struct job job = {call, .bytes = bytes};
    if (!(job.error = find_communicator(comm, &job.own))) {
        const struct scheme *scheme = choose(pattern, bytes, job.own->nodes, job.own->ppn);
        int blocks = has_blocks(pattern) ? job.own->size : 1;
        if (!scheme || !job.own->nodes || job.own->size == 1 || bytes > INT_MAX / blocks) return false;
        job.is_plain = is_plain(type);
        if (reduces(pattern) && !(job.is_plain && is_valid_reduction(job.own, type, (MPI_Op)call->op)))
            return false;
        if (!has_sound_arguments(pattern, &job)) return false;
        job.error = agree_on_channels(comm, job.own);
        if (job.own->lacks_channel) return false;

        int unit = reduces(pattern) ? bytes / call->count : 1;
        int64_t chunk = scheme->chunk_bytes && scheme->chunk_bytes < bytes ? scheme->chunk_bytes : bytes;
        job.stream = (struct stream){NULL, NULL, bytes / unit * blocks, (chunk / unit ?: 1) * blocks,
                                     unit, type, (MPI_Op)call->op};
        struct route *route = NULL;
        if (!job.error) job.error = find_route(job.own, pattern, scheme, call->root, &route);
        job.route = route;
    }
    if (!job.error) COLLECTIVES[pattern](&job);
    while (job.stagings) free(job.staged[--job.stagings]);
    if ((*error = job.error)) pmpi.Comm_call_errhandler(comm, job.error);
    return true;
}
