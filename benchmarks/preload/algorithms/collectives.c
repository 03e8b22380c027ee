// From MPI's arguments to a stream of contiguous elements, and back.
//
// Whether a call is ours depends only on what MPI requires to be equal on all ranks, or on an
// argument being wrong, which the library then reports.
#include "collectives.h"

#include <limits.h>

#include "buffers.h"
#include "pipeline.h"
#include "scratch.h"

struct job {
    const struct call *call;
    struct communicator *own;
    const struct route *route;
    struct stream stream;
    int bytes;  // of the message, or of one block
    bool is_plain;
    void *borrowed[2];
    int loans, error;
};

// One of the call's buffers. `count` is of one block.
struct argument {
    const void *start;
    int count, blocks;
    handle type;
};

static bool can_stream(const struct job *job, struct argument given) {
    // Each slice of each block would take a copy through MPI.
    if (given.blocks > 1 && job->stream.may_be_on_gpu) return false;
    return given.type == job->call->type ? job->is_plain : is_plain((MPI_Datatype)given.type);
}

// Returns scratch memory that lasts until the call ends.
static char *lend(struct job *job, int bytes) {
    char *memory = borrow(bytes);
    if (memory) job->borrowed[job->loans++] = memory;
    else job->error = MPI_ERR_NO_MEM;
    return memory;
}

// Makes the argument a side of the stream. One that cannot be streamed gets a packed stand-in.
static void open_side(struct job *job, int buffer, struct argument given) {
    struct side *side = job->stream.sides + buffer;
    *side = (struct side){(char *)given.start, given.blocks, false};
    if (job->error || can_stream(job, given)) return;
    int bytes = given.blocks * job->bytes;
    side->start = lend(job, bytes);
    if (buffer == INPUT && !job->error)
        job->error = convert(job->own, given.start, given.blocks * given.count,
                             (MPI_Datatype)given.type, side->start, bytes, MPI_PACKED);
}

// Runs the steps. A rank that has no input or no output gives one without blocks.
static void run(struct job *job, struct argument in, struct argument out) {
    struct side *sides = job->stream.sides;
    if (in.blocks) open_side(job, INPUT, in);
    if (out.blocks) open_side(job, OUTPUT, out);
    bool must_stage = job->stream.may_be_on_gpu && reduces(job->route->pattern);
    sides[INPUT].is_staged =
        sides[INPUT].start == in.start && (must_stage || job->call->in == MPI_IN_PLACE);
    sides[OUTPUT].is_staged = must_stage;
    if (job->error) return;
    job->error = run_program(job->own, job->route, &job->stream);
    if (job->error) job->loans = 0;  // MPI may still use them
    else if (sides[OUTPUT].start != out.start)
        job->error = convert(job->own, sides[OUTPUT].start, out.blocks * job->bytes, MPI_PACKED,
                             (void *)out.start, out.blocks * out.count, (MPI_Datatype)out.type);
}

static const struct argument NOTHING;

static struct argument output_of(const struct job *job, int blocks) {
    return (struct argument){job->call->out, job->call->count, blocks, job->call->type};
}

static void reduce(struct job *job) {
    const struct call *call = job->call;
    enum pattern pattern = job->route->pattern;
    struct argument in = output_of(job, has_blocks(pattern) ? job->own->size : 1);
    if (call->in != MPI_IN_PLACE) in.start = call->in;
    run(job, in, is_rooted(pattern) && job->own->rank != call->root ? NOTHING : output_of(job, 1));
}

static void bcast(struct job *job) {
    if (job->own->rank == job->call->root) run(job, output_of(job, 1), NOTHING);
    else run(job, NOTHING, output_of(job, 1));
}

// Returns this rank's block within a buffer that has everyone's.
static struct argument own_block(const struct job *job, struct argument all) {
    MPI_Aint lower, extent;
    pmpi.Type_get_extent((MPI_Datatype)all.type, &lower, &extent);
    void *start = (void *)((MPI_Aint)all.start + extent * all.count * job->own->rank);
    return (struct argument){start, all.count, 1, all.type};
}

static void allgather(struct job *job) {
    const struct call *call = job->call;
    struct argument out = output_of(job, job->own->size);
    struct argument in = {call->in, call->in_count, 1, call->in_type};
    run(job, call->in == MPI_IN_PLACE ? own_block(job, out) : in, out);
}

// Returns the buffer with everyone's blocks, which only the root has.
static struct argument all_blocks(const struct job *job, const void *start) {
    const struct call *call = job->call;
    if (job->own->rank != call->root) return NOTHING;
    return (struct argument){start, call->root_count, job->own->size, call->root_type};
}

static void gather(struct job *job) {
    const struct call *call = job->call;
    struct argument out = all_blocks(job, call->out), in = {call->in, call->count, 1, call->type};
    run(job, call->in == MPI_IN_PLACE ? own_block(job, out) : in, out);
}

// In place, the root's buffer may be read-only, so its own block goes to scratch memory.
static void scatter(struct job *job) {
    struct argument out = output_of(job, 1);
    if (out.start == MPI_IN_PLACE)
        out = (struct argument){lend(job, job->bytes), job->bytes, 1, (handle)MPI_BYTE};
    run(job, all_blocks(job, job->call->in), out);
}

// A null pointer may be MPI_BOTTOM, but only with a derived datatype.
static bool holds_a_block(const struct job *job, const void *start, int64_t count, handle given) {
    MPI_Datatype type = (MPI_Datatype)given;
    MPI_Count size;
    if (start == MPI_IN_PLACE || type == MPI_DATATYPE_NULL || pmpi.Type_size_x(type, &size))
        return false;
    return size * count == job->bytes && (start || !is_plain(type));
}

static bool has_sound_blocks(const struct job *job, const void *own, const void *all) {
    const struct call *call = job->call;
    bool is_root = job->own->rank == call->root;
    if (own == MPI_IN_PLACE ? !is_root : !own && job->is_plain) return false;
    return !is_root || holds_a_block(job, all, call->root_count, call->root_type);
}

static bool has_sound_arguments(enum pattern pattern, const struct job *job) {
    const struct call *call = job->call;
    if (call->root < 0 || call->root >= job->own->size) return false;
    if (pattern == GATHER_TO_ROOT) return has_sound_blocks(job, call->in, call->out);
    if (pattern == SCATTER_FROM_ROOT) return has_sound_blocks(job, call->out, call->in);
    if (pattern == TO_ROOT && job->own->rank != call->root)
        return call->in && call->in != MPI_IN_PLACE;
    if (call->out == MPI_IN_PLACE || (!call->out && job->is_plain)) return false;
    if (pattern == GATHER_BLOCKS && call->in != MPI_IN_PLACE)
        return holds_a_block(job, call->in, call->in_count, call->in_type);
    return !reduces(pattern) || (call->in != call->out && call->in);
}

bool run_own(enum pattern pattern, const struct call *call, int64_t bytes, chooser *choose,
             int *error) {
    static void (*const COLLECTIVES[])(struct job *) = {
        [TO_ALL] = reduce,           [TO_ROOT] = reduce,
        [FROM_ROOT] = bcast,         [GATHER_BLOCKS] = allgather,
        [SCATTER_BLOCKS] = reduce,   [GATHER_TO_ROOT] = gather,
        [SCATTER_FROM_ROOT] = scatter};
    MPI_Comm comm = (MPI_Comm)call->comm;
    MPI_Datatype type = (MPI_Datatype)call->type;
    struct job job = {call, .bytes = bytes};
    if (!(job.error = find_communicator(comm, &job.own))) {
        const struct scheme *scheme = choose(pattern, bytes, job.own->nodes, job.own->ppn);
        int blocks = has_blocks(pattern) ? job.own->size : 1;
        if (!scheme || !job.own->nodes || job.own->size == 1 || bytes > INT_MAX / blocks)
            return false;
        job.is_plain = is_plain(type);
        if (reduces(pattern) &&
            !(job.is_plain && is_valid_reduction(job.own, type, (MPI_Op)call->op)))
            return false;
        if (!has_sound_arguments(pattern, &job)) return false;
        job.error = agree_on_channels(comm, job.own);
        if (job.own->lacks_channel) return false;

        int unit = reduces(pattern) ? bytes / call->count : 1;
        int64_t chunk =
            scheme->chunk_bytes && scheme->chunk_bytes < bytes ? scheme->chunk_bytes : bytes;
        job.stream = (struct stream){.elements = bytes / unit, .chunk_elements = chunk / unit ?: 1,
                                     .element_bytes = unit, .may_be_on_gpu = may_use_a_gpu(),
                                     .type = type, .op = (MPI_Op)call->op};
        if (!job.error) job.error = find_route(job.own, pattern, scheme, call->root, &job.route);
    }
    if (!job.error) COLLECTIVES[pattern](&job);
    while (job.loans) give_back(job.borrowed[--job.loans]);
    if ((*error = job.error)) pmpi.Comm_call_errhandler(comm, job.error);
    return true;
}
