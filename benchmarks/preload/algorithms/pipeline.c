// Each chunk takes its next step as soon as its rows have arrived, and no step waits for a send.
// Chunks take each step in order, so a tag for each step tells all messages apart. The program's
// buffers are touched only through MPI, since they may lie on a GPU.
#include "pipeline.h"

#include <stdlib.h>

// Chunks in flight are limited by these, but one always is. Ranks need not agree on their number.
enum { MOST_REQUESTS = 1024, SCRATCH_PER_MESSAGE_BYTE = 2, ALIGNMENT = 64 };

// A chunk in flight.
struct flight {
    int64_t first, elements;
    int step;  // it has sent this one's transfers, and waits for its rows
    const char *held;
    int64_t held_from;  // the element of the chunk that `held` starts with
    char *scratch;      // of this step and the later ones
    MPI_Request *requests;
};

struct run {
    const struct communicator *own;
    const struct program *program;
    const struct stream *stream;
    int error;
};

static int64_t length(struct span span, int64_t elements) {
    return cut(span.end, elements) - cut(span.start, elements);
}

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

// Rounding can give a shorter chunk a row of one more element.
static size_t scratch_bytes(const struct run *run, int index) {
    const struct step *step = run->program->steps + index;
    if (!step->rows || index == run->program->output_step) return 0;
    int64_t elements = length(step->span, run->stream->chunk_elements) + 1;
    return aligned(step->rows * elements * run->stream->element_bytes);
}

static char *row_of(const struct run *run, const struct flight *flight, int index, char *scratch,
                    int row) {
    struct span span = run->program->steps[index].span;
    if (index == run->program->output_step)
        return run->stream->out + flight->first / span.start.below * run->stream->element_bytes;
    return scratch + row * length(span, flight->elements) * run->stream->element_bytes;
}

static void post_receives(struct run *run, const struct flight *flight) {
    const struct communicator *own = run->own;
    int unit = run->stream->element_bytes;
    char *scratch = flight->scratch;
    for (int index = 0; index < run->program->step_count; scratch += scratch_bytes(run, index++)) {
        const struct step *step = run->program->steps + index;
        for (int i = step->first + step->sends, left = step->receives; left; left--, i++) {
            const struct transfer *transfer = run->program->transfers + i;
            int bytes = length(transfer->span, flight->elements) * unit;
            if (!bytes || run->error) continue;
            int64_t at = length((struct span){step->span.start, transfer->span.start}, flight->elements);
            char *start = row_of(run, flight, index, scratch, transfer->row) + at * unit;
            int source = own->world_rank_of[own->members[transfer->peer].rank];
            run->error = pmpi.Irecv(start, bytes, MPI_BYTE, source, tag_for(own, own->rank, step->tag),
                                    own_world, flight->requests + i);
        }
    }
}

static void post_sends(struct run *run, const struct flight *flight) {
    const struct communicator *own = run->own;
    const struct step *step = run->program->steps + flight->step;
    int unit = run->stream->element_bytes;
    for (int i = step->first; i < step->first + step->sends; i++) {
        const struct transfer *transfer = run->program->transfers + i;
        int bytes = length(transfer->span, flight->elements) * unit;
        if (!bytes || run->error) continue;
        int64_t at = cut(transfer->span.start, flight->elements) - flight->held_from;
        int target = own->members[transfer->peer].rank;
        run->error = pmpi.Isend(flight->held + at * unit, bytes, MPI_BYTE, own->world_rank_of[target],
                                tag_for(own, target, step->tag), own_world, flight->requests + i);
    }
}

static bool are_done(const MPI_Request *requests, int count) {
    while (count && requests[count - 1] == MPI_REQUEST_NULL) count--;
    return !count;
}

// The order of a reduction depends on the rows alone, never on when they arrived.
static void advance(struct run *run, struct flight *flight, int last_step) {
    const struct stream *stream = run->stream;
    while (flight->step < last_step && !run->error) {
        const struct step *step = run->program->steps + flight->step;
        if (!are_done(flight->requests + step->first + step->sends, step->receives)) return;
        if (step->rows) {
            char *result = row_of(run, flight, flight->step, flight->scratch, step->rows - 1);
            int count = length(step->span, flight->elements);
            for (int row = step->rows - 2; row >= 0 && count && !run->error; row--)
                run->error = pmpi.Reduce_local(row_of(run, flight, flight->step, flight->scratch, row),
                                               result, count, stream->type, stream->op);
            flight->held = result;
            flight->held_from = cut(step->span.start, flight->elements);
        }
        flight->scratch += scratch_bytes(run, flight->step);
        if (++flight->step < run->program->step_count) post_sends(run, flight);
    }
}

static struct flight take_off(struct run *run, int64_t chunk, char *scratch, MPI_Request *requests) {
    const struct stream *stream = run->stream;
    struct fraction start = run->program->input.start;
    struct flight flight = {chunk * stream->chunk_elements, .scratch = scratch, .requests = requests};
    int64_t left = stream->elements - flight.first;
    flight.elements = left < stream->chunk_elements ? left : stream->chunk_elements;
    flight.held = stream->in + flight.first / start.below * stream->element_bytes;
    flight.held_from = cut(start, flight.elements);
    post_receives(run, &flight);
    post_sends(run, &flight);
    return flight;
}

static int wait_for_some(MPI_Request *requests, int count, int *indices, MPI_Status *statuses) {
    int done, error = pmpi.Waitsome(count, requests, &done, indices, statuses);
    for (int i = 0; error && i < done && i < count; i++)
        if (statuses[i].MPI_ERROR) return statuses[i].MPI_ERROR;
    return error;
}

static void abandon(const struct program *program, MPI_Request *requests, int count) {
    for (int i = 0; i < count; i++) {
        if (requests[i] == MPI_REQUEST_NULL) continue;
        if (program->transfers[i % program->transfer_count].row >= 0) pmpi.Cancel(requests + i);
        pmpi.Request_free(requests + i);
    }
}

int run_program(const struct communicator *own, const struct program *program,
                const struct stream *stream) {
    struct run run = {own, program, stream, MPI_SUCCESS};
    int steps = program->step_count, transfers = program->transfer_count;
    if (!transfers) return MPI_SUCCESS;
    size_t slot_bytes = 0;
    for (int index = 0; index < steps; index++) slot_bytes += scratch_bytes(&run, index);
    int64_t chunks = (stream->elements + stream->chunk_elements - 1) / stream->chunk_elements;
    int64_t room = SCRATCH_PER_MESSAGE_BYTE * stream->elements * stream->element_bytes;
    int slots = chunks < MOST_REQUESTS / transfers ? chunks : MOST_REQUESTS / transfers;
    if ((int64_t)slot_bytes * slots > room) slots = room / slot_bytes;
    if (!slots) slots = 1;

    int count = slots * transfers;
    size_t request_bytes = aligned(count * sizeof(MPI_Request));
    size_t status_bytes = aligned(count * sizeof(MPI_Status));
    char *scratch = malloc(slots * (slot_bytes + sizeof(struct flight)) + request_bytes +
                           status_bytes + count * sizeof(int));
    if (!scratch) return MPI_ERR_NO_MEM;
    MPI_Request *requests = (void *)(scratch + slots * slot_bytes);
    MPI_Status *statuses = (void *)((char *)requests + request_bytes);
    struct flight *flights = (void *)((char *)statuses + status_bytes);
    for (int i = 0; i < count; i++) requests[i] = MPI_REQUEST_NULL;

    for (int64_t landed = 0, started = 0; landed < chunks && !run.error;) {
        int64_t landed_before = landed;
        int last_step = steps;
        for (int64_t chunk = landed; chunk < chunks && chunk < landed_before + slots; chunk++) {
            int slot = chunk % slots;
            struct flight *flight = flights + slot;
            if (chunk == started)
                *flight = take_off(&run, started++, scratch + slot * slot_bytes,
                                   requests + slot * transfers);
            advance(&run, flight, last_step);
            last_step = flight->step;
            landed += chunk == landed && last_step == steps && are_done(flight->requests, transfers);
        }
        if (landed == landed_before && !run.error)
            run.error = wait_for_some(requests, count, (int *)(flights + slots), statuses);
    }
    if (run.error) abandon(program, requests, count);  // and the scratch is left to them
    else free(scratch);
    return run.error;
}
