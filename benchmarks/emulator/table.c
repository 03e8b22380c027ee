// Joining the table that all ranks of a launch map.
#include "emulator.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// Two ranks may connect to each other at once, and the one refused may try again.
enum { CONNECTIONS_PER_PAIR = 4 };

Table *table;
int my_rank;
static __thread int ranks_to_ring[MAX_RANKS], ring_count;

void fail(const char *what) {
    fprintf(stderr, "emulated network: %s: %s\n", what, strerror(errno));
    _exit(1);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

void lock_table(void) {
    if (pthread_mutex_lock(&table->lock) == EOWNERDEAD) {
        errno = EOWNERDEAD;
        fail("another rank was killed");
    }
}

// A rank woken any sooner would only run into the lock.
void ring_after_unlock(int rank) { ranks_to_ring[ring_count++] = rank; }

void unlock_table(void) {
    pthread_mutex_unlock(&table->lock);
    while (ring_count)
        syscall(SYS_futex, &table->sleepers[ranks_to_ring[--ring_count]].doorbell, FUTEX_WAKE, 1);
}

static void create_lock(pthread_mutex_t *lock) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &kind);
}

// The first rank to come grows the file from its settings to the whole table.
static Table *map_table(const char *path) {
    Settings settings;
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0 || flock(file, LOCK_EX) || read(file, &settings, sizeof settings) < 0) fail(path);
    errno = ERANGE;
    if (my_rank >= settings.ranks) fail("the launch has more ranks than the placement");
    int connections = CONNECTIONS_PER_PAIR * settings.ranks * settings.ranks;
    size_t size = sizeof(Table) + 2 * connections * sizeof(Stream);
    if (ftruncate(file, size)) fail(path);
    Table *mapped = REAL(mmap)(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) fail(path);
    if (!mapped->max_connections) create_lock(&mapped->lock);
    mapped->max_connections = connections;
    flock(file, LOCK_UN);
    close(file);
    return mapped;
}

static bool is_part_of_mpi(const char *library) {
    const char *parts[] = {"libfabric", "libmpi", "libopen-pal", "mca_btl_tcp"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (strstr(library, parts[i])) return true;
    return false;
}

// Launchers, shells and a program's own sockets are left alone: only MPI's calls count.
bool join_if_mpi(const void *caller) {
    const char *path = getenv("MPI_TUNER_EMULATOR_TABLE"), *rank = getenv("PMI_RANK");
    if (!rank) rank = getenv("PMIX_RANK");
    Dl_info origin;
    if (!path || !rank || !dladdr(caller, &origin)) return false;
    if (!is_part_of_mpi(basename(origin.dli_fname))) return false;
    if (!table) {
        my_rank = atoi(rank);
        table = map_table(path);
        prctl(PR_SET_TIMERSLACK, 1); // by default every sleep may run 50 us over
    }
    return true;
}
