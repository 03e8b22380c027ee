#define _GNU_SOURCE
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "groups.h"
#include "program_mpi.h"
#include "tally.h"

// About BUSY_WRITERS ranks write every second, and all the others together as often as those. So
// the file system's load does not grow with the job.
enum { BUSY_WRITERS = 64, PERIOD_MS = 1000, FIRST_PERIOD_MS = 20 };

enum { NAME_BYTES = 512, ROW_BYTES = 128 + 2 * SAMPLED_CALLS * sizeof(struct arrival) };

struct place {
    char launch[NAME_BYTES];  // the same on all of a job's ranks; empty if the launcher has none
    char node[NAME_BYTES];    // the same on all of a node's ranks
    int node_ranks;           // 0 if unknown
};

static char path[PATH_MAX], draft[PATH_MAX + sizeof ".draft"];
static char heading[PATH_MAX + 3 * NAME_BYTES];
static int heading_bytes, rank, ranks;
static int64_t start_ns, start_ticks;
static pid_t owner;  // a forked child has our memory, but is no rank
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum ending ending;

// This uses no stream, whose buffer a forked child would write a second time.
static bool replace_file(const char *text, ssize_t bytes) {
    int descriptor = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (descriptor < 0) return false;
    bool is_whole = write(descriptor, text, bytes) == bytes;
    return !close(descriptor) && is_whole && !rename(draft, path);
}

// Writes the used slots in hexadecimal. One that a call changes meanwhile only adds a little noise.
static char *write_sample(char *end, const struct sample *sample) {
    for (int slot = 0; slot < SAMPLED_CALLS; slot++) {
        struct arrival arrival = sample->arrivals[slot];
        for (size_t at = 0; arrival.key && at < sizeof arrival; at++) {
            unsigned char byte = ((unsigned char *)&arrival)[at];
            *end++ = "0123456789abcdef"[byte >> 4];
            *end++ = "0123456789abcdef"[byte & 15];
        }
    }
    return end;
}

// This avoids malloc, since a program may exit from a signal handler that has interrupted it.
static bool write_rows(void) {
    struct table *now = table;
    size_t bytes = heading_bytes + (now->slots + 1) * ROW_BYTES;
    char *text = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (text == MAP_FAILED) return false;
    double ns_per_tick = (double)(now_ns() - start_ns) / (now_ticks() - start_ticks ?: 1);
    char *end = mempcpy(text, heading, heading_bytes);
    // A whole number, since the program's locale may have another decimal point.
    int64_t ticks_per_s = 1e9 / ns_per_tick, other_ns = other_ticks * ns_per_tick;
    end += sprintf(end, "%d %" PRId64 " %" PRId64 "%c", ending == FINISHED, ticks_per_s, other_ns, 0);
    for (struct row *row = now->rows; row < now->rows + now->slots; row++) {
        if (!row->is_used) continue;
        end += sprintf(end, "%s %" PRId64 " %" PRIu64 " %d %" PRId64 " %" PRId64 " ", row->kind.name,
                       row->kind.bytes, row->kind.group, ranks_in(row->kind.group), row->calls,
                       (int64_t)(row->ticks * ns_per_tick));
        end = write_sample(end, row->sample);
        *end++ = '\n';
    }
    bool is_written = replace_file(text, end - text);
    munmap(text, bytes);
    return is_written;
}

static void write_in_turn(void) {
    pthread_mutex_lock(&writing);
    write_rows();
    pthread_mutex_unlock(&writing);
}

void end_output(enum ending how) {
    if (getpid() != owner || ending != RUNNING) return;
    ending = how;
    write_in_turn();
}

static void sleep_ms(long ms) { nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL); }

static void *keep_writing(void *unused) {
    long stride = (ranks + BUSY_WRITERS - 1) / BUSY_WRITERS, turn = rank % stride;
    long wait_ms = turn ? turn * PERIOD_MS : FIRST_PERIOD_MS;
    for (sleep_ms(wait_ms); ending == RUNNING; sleep_ms(wait_ms)) {
        write_in_turn();
        wait_ms = turn ? stride * PERIOD_MS : 2 * wait_ms < PERIOD_MS ? 2 * wait_ms : PERIOD_MS;
    }
    return unused;
}

// The thread makes no MPI call and takes none of the program's signals.
static void start_writer(void) {
    sigset_t all, before;
    pthread_t writer;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&writer, NULL, keep_writing, NULL)) pthread_detach(writer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static const char *text_in(const char *variable) { return getenv(variable) ?: ""; }

static int number_in(const char *variable) { return atoi(text_in(variable)); }

// Returns the rank's node where variables make one machine several nodes, and otherwise -1.
static int pretended_node(int rank, int ranks) {
    int node_ranks = number_in("MPI_TUNER_RANKS_PER_NODE");
    if (getenv("OMPI_COMM_WORLD_SIZE")) return node_ranks > 0 ? rank / node_ranks : -1;
    if (number_in("MPIR_CVAR_NOLOCAL")) return rank;
    int nodes = number_in("MPIR_CVAR_NUM_CLIQUES");
    if (nodes < 2) return -1;
    return number_in("MPIR_CVAR_CLIQUES_BY_BLOCK") ? (long)rank * nodes / ranks : rank % nodes;
}

// Learns where this rank runs from its launcher. Asking MPI would take a collective call, which
// ranks without the recorder would not join.
static struct place place_of(int rank, int ranks) {
    struct place place = {0};
    int hydra_ranks = number_in("MPI_LOCALNRANKS"), pretended = pretended_node(rank, ranks);
    // Under Hydra, the ranks on mpiexec's own node may be in another Slurm step than the rest.
    if (!hydra_ranks)
        snprintf(place.launch, NAME_BYTES, "%s",
                 getenv("PMIX_NAMESPACE") ?: text_in("SLURM_STEP_ID"));
    if (pretended < 0) place.node_ranks = hydra_ranks ?: number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
    // Containers may share a host name, and a launcher may know one machine by several.
    struct utsname machine;
    uname(&machine);
    snprintf(place.node, NAME_BYTES, "%s %s %s %s %d", machine.nodename,
             text_in("PMIX_SERVER_URI2"), text_in("MPIR_CVAR_CH3_INTERFACE_HOSTNAME"),
             text_in("SLURMD_NODENAME"), pretended);
    return place;
}

static void describe_rank(const char *thread_level) {
    mpi.Comm_rank(MPI_COMM_WORLD, &rank);
    mpi.Comm_size(MPI_COMM_WORLD, &ranks);
    struct place place = place_of(rank, ranks);
    struct timespec date;
    clock_gettime(CLOCK_REALTIME, &date);
    heading_bytes = sprintf(heading, "%lld%09ld %d %d %d%c%s%c%s%c%s%c%s%c", (long long)date.tv_sec,
                            date.tv_nsec, rank, ranks, place.node_ranks, 0, place.launch, 0,
                            place.node, 0, thread_level, 0, program_mpi_path(), 0);
}

bool start_output(const char *thread_level) {
    const char *folder = getenv(FOLDER_VARIABLE);
    describe_rank(thread_level);
    start_ns = now_ns(), start_ticks = now_ticks();
    // A script may launch many jobs, and a job may spawn more, so a rank's number is no name.
    snprintf(path, sizeof path, "%s/rank-XXXXXX", folder);
    int descriptor = mkstemp(path);
    snprintf(draft, sizeof draft, "%s.draft", path);
    if (descriptor < 0 || close(descriptor) || !write_rows()) {
        if (!rank)
            fprintf(stderr, "mpi-tuner recorder: cannot write in %s: %s\n", folder, strerror(errno));
        return false;
    }
    owner = getpid();
    start_writer();
    return true;
}

__attribute__((destructor)) static void at_exit_without_finalize(void) { end_output(CUT_SHORT); }

void write_refusal(void) {
    snprintf(path, sizeof path, "%s/other-mpi", getenv(FOLDER_VARIABLE));
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (descriptor < 0) return;
    dprintf(descriptor, "%s", program_mpi_path());
    close(descriptor);
}
