// Each chunk posts all its receives at the start, and then takes its steps as their data arrives.
// The oldest chunk that can go on does, so that its messages travel while later ones are summed.
// Chunks in flight have different tags, and within a chunk MPI keeps each pair's messages in order.
#include "pipeline.h"

#include <string.h>

#include "buffers.h"
#include "scratch.h"
#include "window.h"

// These limit the chunks in flight, but not to fewer than two. Ranks need not agree on their number.
enum { MOST_REQUESTS = 1024, MOST_SCRATCH_BYTES = 8 << 20, FEWEST_SLOTS = 2 };
// Libfabric's TCP stops reading from a peer that has sent so many messages with no receive posted.
// A rank with more chunks in flight than its peer could so block what the peer's oldest chunk needs.
enum { MOST_UNEXPECTED = 64 };
enum { MOST_LAST_BYTES = 256 << 10 };

// A chunk in flight.
struct flight {
    int64_t first, elements;  // of each block
    int tag;
    int next;  // the first step that it has not taken; it then goes round again, to end its sends
    char *scratch;
    MPI_Request *requests;  // by step
};

struct run {
    const struct communicator *own;
    const struct route *route;
    const struct program *program;
    const struct stream *stream;
    int blocks;         // in a chunk
    bool is_staged[2];  // whether INPUT and OUTPUT lie in scratch
    size_t *offsets;    // by buffer, where it starts in a flight's scratch
    int64_t started;    // the elements of the chunks that have taken off
    int error;
};

// Where a chunk's data lies

static int64_t length(const struct run *run, struct span span, int64_t block_elements) {
    return cut(span.end, block_elements * run->blocks) -
           cut(span.start, block_elements * run->blocks);
}

// Rounding can give a shorter chunk a span of one more element.
static size_t room_for(const struct run *run, int buffer) {
    if (buffer <= OUTPUT && !run->is_staged[buffer]) return 0;
    int64_t elements = length(run, run->program->buffers[buffer], run->stream->chunk_elements) + 1;
    return aligned(elements * run->stream->element_bytes);
}

// Returns where the chunk's slice of the block in this place lies in the program's buffer.
static char *slice(const struct run *run, const struct flight *flight, int buffer, int place) {
    const struct stream *stream = run->stream;
    const int *rank_with = stream->sides[buffer].blocks > 1 ? run->route->rank_with : NULL;
    int64_t at = (rank_with ? rank_with[place] : place) * stream->elements + flight->first;
    return stream->sides[buffer].start + at * stream->element_bytes;
}

static char *address(const struct run *run, const struct flight *flight, int buffer,
                     struct span span) {
    int64_t at = length(run, (struct span){run->program->buffers[buffer].start, span.start},
                        flight->elements);
    if (buffer > OUTPUT || run->is_staged[buffer])
        return flight->scratch + run->offsets[buffer] + at * run->stream->element_bytes;
    int place = at < flight->elements ? 0 : at / flight->elements;
    return slice(run, flight, buffer, place) +
           (at - place * flight->elements) * run->stream->element_bytes;
}

// A step needs its blocks side by side, as they are only in a whole message in the ranks' order.
static bool needs_staging(const struct run *run, int buffer) {
    const struct stream *stream = run->stream;
    const struct side *side = stream->sides + buffer;
    if (!side->start || side->is_staged || side->blocks == 1) return side->start && side->is_staged;
    if (!run->route->rank_with && stream->chunk_elements == stream->elements) return false;
    for (int index = 0; index < run->program->step_count; index++) {
        const struct step *step = run->program->steps + index;
        bool touches = step->buffer == buffer || (!is_message(step) && step->onto == buffer);
        struct fraction end = step->span.end;
        int64_t next_block = cut(step->span.start, run->blocks) + 1;
        if (touches && (int64_t)end.above * run->blocks > next_block * end.below) return true;
    }
    return false;
}

static void copy(struct run *run, const char *from, char *to, int bytes) {
    if (!run->stream->may_be_on_gpu) memcpy(to, from, bytes);
    else if (!run->error) run->error = convert(run->own, from, bytes, MPI_BYTE, to, bytes, MPI_BYTE);
}

// Copies a chunk's input into its scratch, or its output from there.
static void stage(struct run *run, const struct flight *flight, int buffer) {
    if (!run->is_staged[buffer]) return;
    int bytes = flight->elements * run->stream->element_bytes;
    char *staged = flight->scratch + run->offsets[buffer];
    for (int place = 0; place < run->stream->sides[buffer].blocks; place++, staged += bytes) {
        char *given = slice(run, flight, buffer, place);
        copy(run, buffer == INPUT ? given : staged, buffer == INPUT ? staged : given, bytes);
    }
}

// One chunk

// A mailbox keeps a pair's messages in order, which suits only a call of one chunk.
static int mailbox_of(const struct run *run, const struct flight *flight, int index) {
    const struct stream *stream = run->stream;
    if (!run->route->mailboxes || flight->elements < stream->elements) return NO_MAILBOX;
    int64_t bytes =
        length(run, run->program->steps[index].span, flight->elements) * stream->element_bytes;
    return bytes <= window_bytes ? run->route->mailboxes[index] : NO_MAILBOX;
}

static void pass_through_window(struct run *run, enum action action, int mailbox, char *data,
                                int bytes) {
    if (action == SEND) {
        copy(run, data, next_room(mailbox), bytes);
        post(mailbox, run->own->channel);
    } else {
        const char *message = next_message(mailbox, run->own->channel);
        copy(run, message, data, bytes);
        discard_message(mailbox, message);
    }
}

static bool is_posted_early(const struct run *run, const struct flight *flight, int index) {
    return run->program->steps[index].action == RECEIVE &&
           mailbox_of(run, flight, index) == NO_MAILBOX;
}

// Posts a send or a receive with MPI, or takes any other step whole.
static void begin_step(struct run *run, const struct flight *flight, int index) {
    const struct stream *stream = run->stream;
    const struct step *step = run->program->steps + index;
    int count = length(run, step->span, flight->elements), bytes = count * stream->element_bytes;
    if (!count || run->error) return;
    char *start = address(run, flight, step->buffer, step->span);
    char *onto = is_message(step) ? NULL : address(run, flight, step->onto, step->span);
    MPI_Request *request = flight->requests + index;
    int mailbox = mailbox_of(run, flight, index);
    if (mailbox != NO_MAILBOX)
        pass_through_window(run, step->action, mailbox, start, bytes);
    else if (step->action == SEND)
        run->error = pmpi.Isend(start, bytes, MPI_BYTE, step->peer, flight->tag, own_world, request);
    else if (step->action == RECEIVE)
        run->error = pmpi.Irecv(start, bytes, MPI_BYTE, step->peer, flight->tag, own_world, request);
    else if (step->action == COMBINE)
        run->error = pmpi.Reduce_local(start, onto, count, stream->type, stream->op);
    else
        copy(run, start, onto, bytes);
}

// Returns the length of the chunk that starts at this element. No sums hide the last chunk's way to
// the result, so a long one is halved, again and again.
static int64_t chunk_from(const struct run *run, int64_t first) {
    const struct stream *stream = run->stream;
    int64_t left = stream->elements - first;
    if (left > stream->chunk_elements) return stream->chunk_elements;
    bool tapers = first && reduces(run->route->pattern) && !has_blocks(run->route->pattern);
    return tapers && left * stream->element_bytes > MOST_LAST_BYTES ? left / 2 : left;
}

static void take_off(struct run *run, struct flight *flight, int64_t chunk) {
    flight->first = run->started;
    flight->elements = chunk_from(run, run->started);
    run->started += flight->elements;
    flight->tag = tag_for(run->own, chunk % TAGS);
    flight->next = 0;
    stage(run, flight, INPUT);
    for (int index = 0; index < run->program->step_count; index++)
        if (is_posted_early(run, flight, index)) begin_step(run, flight, index);
}

// Takes steps until one has to wait, and hands over its request. Returns none once all are done.
static MPI_Request advance(struct run *run, struct flight *flight) {
    for (int steps = run->program->step_count; flight->next < 2 * steps && !run->error;) {
        bool is_first_pass = flight->next < steps;
        int index = flight->next++ - (is_first_pass ? 0 : steps);
        if (is_first_pass && !is_posted_early(run, flight, index)) {
            begin_step(run, flight, index);
        } else if (flight->requests[index] != MPI_REQUEST_NULL) {
            MPI_Request request = flight->requests[index];
            flight->requests[index] = MPI_REQUEST_NULL;
            return request;
        }
    }
    if (!run->error) stage(run, flight, OUTPUT);
    return MPI_REQUEST_NULL;
}

static void abandon(const struct program *program, struct flight *flight, MPI_Request awaited) {
    if (awaited != MPI_REQUEST_NULL)
        flight->requests[(flight->next - 1) % program->step_count] = awaited;
    for (int index = 0; index < program->step_count; index++) {
        if (flight->requests[index] == MPI_REQUEST_NULL) continue;
        if (program->steps[index].action == RECEIVE) pmpi.Cancel(flight->requests + index);
        pmpi.Request_free(flight->requests + index);
    }
}

// All chunks

// Returns how many chunks may be in flight at once. Staging differs by rank, so it does not count.
static int count_slots(const struct run *run) {
    int64_t messages = 0, bytes = 0, slots = 0;
    for (int64_t first = 0; first < run->stream->elements && slots < TAGS; slots++)
        first += chunk_from(run, first);
    if (slots == 1) return 1;
    for (int index = 0; index < run->program->step_count; index++)
        messages += is_message(run->program->steps + index);
    for (int buffer = OUTPUT + 1; buffer < run->program->buffer_count; buffer++)
        bytes += room_for(run, buffer);
    int64_t chunk_bytes = run->stream->chunk_elements * run->blocks * run->stream->element_bytes;
    if (bytes < chunk_bytes) bytes = chunk_bytes;
    if (slots * messages > MOST_REQUESTS) slots = MOST_REQUESTS / messages;
    if (slots * bytes > MOST_SCRATCH_BYTES) slots = MOST_SCRATCH_BYTES / bytes;
    if (slots < FEWEST_SLOTS) slots = FEWEST_SLOTS;
    if (!run->route->scheme.algorithm->treats_all_alike &&
        slots * run->route->most_sends > MOST_UNEXPECTED)
        slots = MOST_UNEXPECTED / run->route->most_sends ?: 1;
    return slots;
}

// `awaited` has a request for each chunk in flight, from the oldest, and none for one that is done.
static void fly(struct run *run, int slots, struct flight *flights, MPI_Request *awaited) {
    int64_t oldest = 0;
    int flying = 0, index;
    while ((flying || run->started < run->stream->elements) && !run->error) {
        if (flying && awaited[0] == MPI_REQUEST_NULL) {
            memmove(awaited, awaited + 1, --flying * sizeof *awaited);
            oldest++;
            continue;
        }
        if (flying < slots && run->started < run->stream->elements) {
            index = flying++;
            take_off(run, flights + (oldest + index) % slots, oldest + index);
        } else if ((run->error = pmpi.Waitany(flying, awaited, &index, MPI_STATUS_IGNORE))) {
            break;
        }
        awaited[index] = advance(run, flights + (oldest + index) % slots);
    }
    for (index = 0; index < flying; index++)
        abandon(run->program, flights + (oldest + index) % slots, awaited[index]);
}

int run_program(const struct communicator *own, const struct route *route,
                const struct stream *stream) {
    const struct program *program = &route->program;
    int steps = program->step_count, buffers = program->buffer_count;
    if (!steps) return MPI_SUCCESS;
    size_t offsets[buffers + 1];
    int blocks = has_blocks(route->pattern) ? own->size : 1;
    struct run run = {own, route, program, stream, blocks, .offsets = offsets};
    offsets[0] = aligned(steps * sizeof(MPI_Request));
    for (int buffer = 0; buffer < buffers; buffer++) {
        if (buffer <= OUTPUT) run.is_staged[buffer] = needs_staging(&run, buffer);
        offsets[buffer + 1] = offsets[buffer] + room_for(&run, buffer);
    }
    int slots = count_slots(&run);

    char *scratch = borrow(slots * (offsets[buffers] + sizeof(struct flight) + sizeof(MPI_Request)));
    if (!scratch) return MPI_ERR_NO_MEM;
    struct flight *flights = (void *)(scratch + slots * offsets[buffers]);
    for (int slot = 0; slot < slots; slot++) {
        flights[slot].scratch = scratch + slot * offsets[buffers];
        flights[slot].requests = (void *)flights[slot].scratch;
        for (int index = 0; index < steps; index++) flights[slot].requests[index] = MPI_REQUEST_NULL;
    }
    fly(&run, slots, flights, (void *)(flights + slots));
    if (!run.error) give_back(scratch);  // or else it is left to the abandoned requests
    return run.error;
}
