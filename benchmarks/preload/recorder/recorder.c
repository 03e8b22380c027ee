// Counts and times a program's collectives. Ranks exchange messages only as MPI starts and ends.
#include "recorder.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "../intercept/life_cycle.h"
#include "output.h"
#include "program_mpi.h"
#include "shapes.h"
#include "tally.h"

static enum { UNSTARTED, ON, OFF } state;
static int thread_level;
static PER_THREAD int64_t began_ns;  // 0 outside a recorded call

// Non-blocking collectives that have started, and that no thread is waiting for right now.
static struct pending {
    MPI_Request request;
    struct kind kind;
    int index;  // among the requests of the call that waits for it
} *pending;
static int pending_count, pending_slots;

struct waiting {
    int count, active;  // the collectives' requests, and all that are not null
    struct pending taken[];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) {
    if (thread_level == MPI_THREAD_MULTIPLE) pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    if (thread_level == MPI_THREAD_MULTIPLE) pthread_mutex_unlock(&mutex);
}

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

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
    learn_nodes();
    state = ON;
}

void before_finalize(void) {
    if (state != ON) return;
    state = OFF;
    write_recording(thread_level == MPI_THREAD_MULTIPLE     ? "multiple"
                    : thread_level == MPI_THREAD_SERIALIZED ? "serialized"
                    : thread_level == MPI_THREAD_FUNNELED   ? "funneled"
                                                            : "single");
}

// Each call

static void add_pending(struct pending started) {
    if (pending_count == pending_slots)
        pending = resized(pending, (pending_slots = 2 * pending_slots + 8) * sizeof *pending);
    pending[pending_count] = started;
    __atomic_store_n(&pending_count, pending_count + 1, __ATOMIC_RELAXED);
}

bool begin_call(void) {
    if (state != ON || began_ns) return false;
    began_ns = now_ns();
    return true;
}

void end_failed_call(void) { began_ns = 0; }

void end_call(const char *name, int64_t bytes, handle comm, const void *request) {
    int64_t time_ns = now_ns() - began_ns;
    struct shape shape = shape_of((MPI_Comm)comm);
    struct kind kind = {name, bytes, shape.ranks, shape.nodes};
    lock();
    tally(kind, 1, time_ns);
    if (request) add_pending((struct pending){*(const MPI_Request *)request, kind, 0});
    unlock();
    began_ns = 0;
}

// The requests are taken out first: once one completes, another thread may get its handle.
struct waiting *begin_wait(int count, const void *array) {
    if (!__atomic_load_n(&pending_count, __ATOMIC_RELAXED) || state != ON || began_ns || !array)
        return NULL;
    const MPI_Request *requests = array;
    struct waiting *waiting = NULL;
    int active = 0;
    lock();
    for (int index = 0; index < count; index++) {
        if (requests[index] == MPI_REQUEST_NULL) continue;
        active++;
        int at = pending_count - 1;
        while (at >= 0 && pending[at].request != requests[index]) at--;
        if (at < 0) continue;
        if (!waiting) {
            waiting = resized(NULL, sizeof *waiting + pending_count * sizeof *pending);
            waiting->count = 0;
        }
        pending[at].index = index;
        waiting->taken[waiting->count++] = pending[at];
        pending[at] = pending[pending_count - 1];
        __atomic_store_n(&pending_count, pending_count - 1, __ATOMIC_RELAXED);
    }
    unlock();
    if (!waiting) return NULL;
    waiting->active = active;
    began_ns = now_ns();
    return waiting;
}

// Each request of the call, a collective's or not, takes an equal part of its time.
void end_wait(struct waiting *waiting, const void *array) {
    const MPI_Request *requests = array;
    int64_t time_ns = (now_ns() - began_ns) / waiting->active;
    lock();
    for (struct pending *each = waiting->taken; each < waiting->taken + waiting->count; each++) {
        tally(each->kind, 0, time_ns);
        if (requests[each->index] != MPI_REQUEST_NULL) add_pending(*each);
    }
    unlock();
    free(waiting);
    began_ns = 0;
}

// Sizes

int64_t bytes_of(int64_t count, handle type) {
    MPI_Count type_bytes = 0;
    if (count > 0) mpi.Type_size_x((MPI_Datatype)type, &type_bytes);
    return count * type_bytes;
}

int ranks_of(handle comm) { return shape_of((MPI_Comm)comm).ranks; }

bool is_in_place(const void *buffer) { return buffer == MPI_IN_PLACE; }

handle type_at(const void *types, int index) {
    return (handle)((const MPI_Datatype *)types)[index];
}
