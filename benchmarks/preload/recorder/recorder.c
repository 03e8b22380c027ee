// Counts and times a program's collectives. It sends no message, so any of the ranks may lack it.
#include "recorder.h"

#include <sched.h>
#include <stdlib.h>

#include "../intercept/life_cycle.h"
#include "groups.h"
#include "output.h"
#include "program_mpi.h"
#include "tally.h"

static enum { UNSTARTED, ON, OFF } state;
static int thread_level;
static PER_THREAD int64_t began_ticks;  // 0 outside a recorded call
static PER_THREAD int64_t other_began;  // likewise for other calls, less the collectives in them
static int64_t collective_ticks;

// Non-blocking collectives that have started, and that no thread is waiting for right now.
static struct pending {
    MPI_Request request;
    struct kind kind;
    int index;  // among the requests of the call that waits for it
    struct arrival *arrival;  // if it was sampled. A later call with another key may take its place
    uint32_t key;
    int64_t began;
} *pending;
static int pending_count, pending_slots;

// A thread's wait. Most are for few collectives, and need no memory from the heap.
enum { FEW = 4 };
static PER_THREAD struct waiting {
    int count, active;  // the collectives' requests, and all that are not null
    struct pending *taken, few[FEW];
} own_wait;

static bool is_locked;  // for nanoseconds at a time, so a mutex would cost more than it guards

static void lock(void) {
    if (thread_level != MPI_THREAD_MULTIPLE) return;
    while (__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE)) sched_yield();
}

static void unlock(void) { __atomic_clear(&is_locked, __ATOMIC_RELEASE); }

// Starting and ending

void before_init(void) {}

void after_init(void) {
    if (state != UNSTARTED) return;
    state = OFF;
    if (!getenv(FOLDER_VARIABLE)) return;
    if (!bind_program_mpi()) {
        write_refusal();
        return;
    }
    mpi.Query_thread(&thread_level);
    start_groups();
    start_arrivals();
    const char *level = thread_level == MPI_THREAD_MULTIPLE     ? "multiple"
                        : thread_level == MPI_THREAD_SERIALIZED ? "serialized"
                        : thread_level == MPI_THREAD_FUNNELED   ? "funneled"
                                                                : "single";
    if (start_output(level)) state = ON;
}

void before_finalize(void) {
    state = OFF;
    end_output(FINISHED);
}

// Each call

static void add_pending(struct pending started) {
    if (pending_count == pending_slots)
        pending = resized(pending, (pending_slots = 2 * pending_slots + 8) * sizeof *pending);
    pending[pending_count] = started;
    __atomic_store_n(&pending_count, pending_count + 1, __ATOMIC_RELAXED);
}

bool begin_call(void) {
    if (state != ON || began_ticks) return false;
    began_ticks = now_ticks();
    return true;
}

static void end_timing(int64_t counted_ticks) {
    if (other_began) other_began += counted_ticks;
    began_ticks = 0;
}

void end_failed_call(void) { end_timing(0); }

void end_call(const char *name, int64_t bytes, handle comm, const void *request) {
    int64_t ticks = now_ticks() - began_ticks;
    struct kind kind = {name, bytes, group_of((MPI_Comm)comm)};
    lock();
    struct arrival *arrival =
        note_arrival(tally(&kind, 1, ticks), began_ticks, ticks, collective_ticks + other_ticks);
    collective_ticks += ticks;
    if (request)
        add_pending((struct pending){*(const MPI_Request *)request, kind, 0, arrival,
                                     arrival ? arrival->key : 0, began_ticks});
    unlock();
    end_timing(ticks);
}

bool begin_other(void) {
    if (state != ON || began_ticks || other_began) return false;
    other_began = now_ticks();
    return true;
}

void end_other(void) {
    int64_t ticks = now_ticks() - other_began;
    lock();
    tally_other(ticks);
    unlock();
    other_began = 0;
}

// The requests are taken out first: once one completes, another thread may get its handle.
struct waiting *begin_wait(int count, const void *array) {
    if (!__atomic_load_n(&pending_count, __ATOMIC_RELAXED) || state != ON || began_ticks || !array)
        return NULL;
    const MPI_Request *requests = array;
    struct waiting *waiting = &own_wait;
    waiting->count = waiting->active = 0;
    lock();
    for (int index = 0; index < count; index++) {
        if (requests[index] == MPI_REQUEST_NULL) continue;
        waiting->active++;
        int at = pending_count - 1;
        while (at >= 0 && pending[at].request != requests[index]) at--;
        if (at < 0) continue;
        if (!waiting->count)
            waiting->taken = pending_count <= FEW ? waiting->few
                                                  : resized(NULL, pending_count * sizeof *pending);
        pending[at].index = index;
        waiting->taken[waiting->count++] = pending[at];
        pending[at] = pending[pending_count - 1];
        __atomic_store_n(&pending_count, pending_count - 1, __ATOMIC_RELAXED);
    }
    unlock();
    if (!waiting->count) return NULL;
    began_ticks = now_ticks();
    return waiting;
}

// Each request of the call, a collective's or not, takes an equal part of its time.
void end_wait(struct waiting *waiting, const void *array) {
    const MPI_Request *requests = array;
    int64_t now = now_ticks(), ticks = (now - began_ticks) / waiting->active;
    lock();
    collective_ticks += ticks * waiting->count;
    tally_other(ticks * (waiting->active - waiting->count));
    for (struct pending *each = waiting->taken; each < waiting->taken + waiting->count; each++) {
        tally(&each->kind, 0, ticks);
        if (each->arrival && each->arrival->key == each->key) {
            each->arrival->inside += ticks;
            each->arrival->lasted = now - each->began;
        }
        if (requests[each->index] != MPI_REQUEST_NULL) add_pending(*each);
    }
    unlock();
    if (waiting->taken != waiting->few) free(waiting->taken);
    end_timing(now - began_ticks);
}

// Sizes

int64_t bytes_of(int64_t count, handle type) {
    MPI_Count type_bytes = 0;
    if (count > 0) mpi.Type_size_x((MPI_Datatype)type, &type_bytes);
    return count * type_bytes;
}

int ranks_of(handle comm) { return ranks_in(group_of((MPI_Comm)comm)); }

bool is_in_place(const void *buffer) { return buffer == MPI_IN_PLACE; }

handle type_at(const void *types, int index) {
    return (handle)((const MPI_Datatype *)types)[index];
}
