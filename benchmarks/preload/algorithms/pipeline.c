// Each chunk posts all its receives at the start, and then takes its steps as their data arrives.
// Chunks in flight have different tags, and within a chunk MPI keeps each pair's messages in order.
// The program's buffers are touched only through MPI, since they may lie on a GPU.
#include "pipeline.h"

#include <stdlib.h>

// Chunks in flight are limited by these, but one always is. Ranks need not agree on their number.
enum { MOST_REQUESTS = 1024, SCRATCH_PER_MESSAGE_BYTE = 2, ALIGNMENT = 64 };
// Libfabric's TCP stops reading from a peer that has sent so many messages with no receive posted.
// A rank with more chunks in flight than its peer could so block what the peer's oldest chunk needs.
enum { MOST_UNEXPECTED = 64 };

// A chunk in flight.
struct flight {
    int64_t first, elements;
    int tag;
    int next;  // the first step that it has not taken
    char *scratch;
    MPI_Request *requests;  // by step
};

struct run {
    const struct communicator *own;
    const struct route *route;
    const struct program *program;
    const struct stream *stream;
    size_t *offsets;  // by buffer, where it starts in a flight's scratch
    int error;
};

static int64_t length(struct span span, int64_t elements) {
    return cut(span.end, elements) - cut(span.start, elements);
}

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

// Rounding can give a shorter chunk a span of one more element.
static size_t scratch_bytes(const struct run *run, int buffer) {
    if (buffer == INPUT || buffer == OUTPUT) return 0;
    int64_t elements = length(run->program->buffers[buffer], run->stream->chunk_elements) + 1;
    return aligned(elements * run->stream->element_bytes);
}

static char *address(const struct run *run, const struct flight *flight, int buffer, struct span span) {
    const struct stream *stream = run->stream;
    struct span held = run->program->buffers[buffer];
    int64_t at = length((struct span){held.start, span.start}, flight->elements);
    if (buffer != INPUT && buffer != OUTPUT)
        return flight->scratch + run->offsets[buffer] + at * stream->element_bytes;
    char *start = buffer == INPUT ? (char *)stream->in : stream->out;
    return start + (length(held, flight->first) + at) * stream->element_bytes;
}

// Posts a send or a receive, or reduces.
static void begin_step(struct run *run, const struct flight *flight, int index) {
    const struct communicator *own = run->own;
    const struct stream *stream = run->stream;
    const struct step *step = run->program->steps + index;
    int count = length(step->span, flight->elements), bytes = count * stream->element_bytes;
    if (!count || run->error) return;
    char *start = address(run, flight, step->buffer, step->span);
    if (step->action == COMBINE) {
        char *onto = address(run, flight, step->onto, step->span);
        run->error = pmpi.Reduce_local(start, onto, count, stream->type, stream->op);
        return;
    }
    int peer = own->members[step->peer].rank;
    if (step->action == SEND)
        run->error = pmpi.Isend(start, bytes, MPI_BYTE, own->world_rank_of[peer],
                                tag_for(own, peer, flight->tag), own_world, flight->requests + index);
    else
        run->error = pmpi.Irecv(start, bytes, MPI_BYTE, own->world_rank_of[peer],
                                tag_for(own, own->rank, flight->tag), own_world,
                                flight->requests + index);
}

static struct flight take_off(struct run *run, int64_t chunk, char *scratch, MPI_Request *requests) {
    int64_t most = run->stream->chunk_elements, left = run->stream->elements - chunk * most;
    struct flight flight = {chunk * most, left < most ? left : most, chunk % TAGS,
                            .scratch = scratch, .requests = requests};
    for (int index = 0; index < run->program->step_count; index++)
        if (run->program->steps[index].action == RECEIVE) begin_step(run, &flight, index);
    return flight;
}

// Takes steps until one has to wait. Returns whether the chunk is through, its sends included.
static bool advance(struct run *run, struct flight *flight) {
    const struct program *program = run->program;
    for (; flight->next < program->step_count; flight->next++) {
        if (program->steps[flight->next].action != RECEIVE) begin_step(run, flight, flight->next);
        else if (flight->requests[flight->next] != MPI_REQUEST_NULL) return false;
    }
    for (int index = program->step_count; index--;)
        if (flight->requests[index] != MPI_REQUEST_NULL) return false;
    return true;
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
        if (program->steps[i % program->step_count].action == RECEIVE) pmpi.Cancel(requests + i);
        pmpi.Request_free(requests + i);
    }
}

static int most_sends_to_one_peer(const struct program *program) {
    const struct step *steps = program->steps;
    int most = 1;
    for (int i = 0; i < program->step_count; i++) {
        int count = 1;
        for (int earlier = 0; earlier < i && steps[i].action == SEND; earlier++)
            count += steps[earlier].action == SEND && steps[earlier].peer == steps[i].peer;
        if (count > most) most = count;
    }
    return most;
}

// Returns how many chunks may be in flight at once.
static int count_slots(const struct run *run, int64_t chunks, int64_t slot_bytes) {
    int messages = 0, slots = chunks < TAGS ? chunks : TAGS;
    if (slots == 1) return 1;
    for (int index = 0; index < run->program->step_count; index++)
        messages += run->program->steps[index].action != COMBINE;
    if (slots > MOST_REQUESTS / messages) slots = MOST_REQUESTS / messages;
    int64_t room = SCRATCH_PER_MESSAGE_BYTE * run->stream->elements * run->stream->element_bytes;
    if (slot_bytes * slots > room) slots = room / slot_bytes;
    if (slots > 1 && !run->route->team.scheme.algorithm->treats_all_alike) {
        int most = MOST_UNEXPECTED / most_sends_to_one_peer(run->program);
        if (slots > most) slots = most;
    }
    return slots ?: 1;
}

int run_program(const struct communicator *own, const struct route *route, const struct stream *stream) {
    const struct program *program = &route->program;
    struct run run = {own, route, program, stream, NULL, MPI_SUCCESS};
    int steps = program->step_count, buffers = program->buffer_count;
    if (!steps) return MPI_SUCCESS;
    size_t slot_bytes = 0;
    for (int buffer = 0; buffer < buffers; buffer++) slot_bytes += scratch_bytes(&run, buffer);
    int64_t chunks = (stream->elements + stream->chunk_elements - 1) / stream->chunk_elements;
    int slots = count_slots(&run, chunks, slot_bytes), count = slots * steps;

    size_t request_bytes = aligned(count * sizeof(MPI_Request));
    size_t status_bytes = aligned(count * sizeof(MPI_Status));
    char *scratch = malloc(slots * (slot_bytes + sizeof(struct flight)) + request_bytes +
                           status_bytes + buffers * sizeof(size_t) + count * sizeof(int));
    if (!scratch) return MPI_ERR_NO_MEM;
    MPI_Request *requests = (void *)(scratch + slots * slot_bytes);
    MPI_Status *statuses = (void *)((char *)requests + request_bytes);
    struct flight *flights = (void *)((char *)statuses + status_bytes);
    run.offsets = (void *)(flights + slots);
    for (int buffer = 0; buffer < buffers; buffer++)
        run.offsets[buffer] = buffer ? run.offsets[buffer - 1] + scratch_bytes(&run, buffer - 1) : 0;
    for (int i = 0; i < count; i++) requests[i] = MPI_REQUEST_NULL;

    for (int64_t landed = 0, started = 0; landed < chunks && !run.error;) {
        int64_t landed_before = landed;
        for (int64_t chunk = landed; chunk < chunks && chunk < landed_before + slots; chunk++) {
            int slot = chunk % slots;
            if (chunk == started)
                flights[slot] = take_off(&run, started++, scratch + slot * slot_bytes,
                                         requests + slot * steps);
            if (advance(&run, flights + slot) && chunk == landed) landed++;
        }
        if (landed == landed_before && !run.error)
            run.error = wait_for_some(requests, count, (int *)(run.offsets + buffers), statuses);
    }
    if (run.error) abandon(program, requests, count);  // and the scratch is left to them
    else free(scratch);
    return run.error;
}
