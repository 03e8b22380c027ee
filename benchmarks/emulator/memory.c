// The within-node level. MPICH offers no way to send between ranks of a node other than through
// shared memory, so its copies are watched: each takes its time on the node's memory link, and the
// node's sleeping ranks see the outcome one latency later.
#include "emulator.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

enum { MAX_REGIONS = 1024 };

static struct {
    const char *start, *end;
} regions[MAX_REGIONS];
static int region_count;

WRAPPER void *mmap(void *hint, size_t length, int protection, int flags, int file, off_t offset) {
    char *start = REAL(mmap)(hint, length, protection, flags, file, offset);
    if (start == MAP_FAILED || !(flags & MAP_SHARED) || !join_if_mpi(CALLER)) return start;
    errno = ENOMEM;
    if (region_count == MAX_REGIONS) fail("too many regions of shared memory");
    regions[region_count].start = start;
    regions[region_count++].end = start + length;
    return start;
}

WRAPPER int munmap(void *start, size_t length) {
    for (int i = 0; i < region_count; i++)
        if (regions[i].start == start) regions[i] = regions[--region_count];
    return REAL(munmap)(start, length);
}

static bool is_shared(const char *address) {
    for (int i = 0; i < region_count; i++)
        if (regions[i].start <= address && address < regions[i].end) return true;
    return false;
}

// A sleep for every small copy would cost more than the copy, so a rank may run a little ahead.
static void cross_memory_link(double bytes) {
    double latency = table->settings.level[NODE].latency;
    double *free_at = &table->memory_free_at[table->settings.place[my_rank][NODE]];
    lock_table();
    double done_at = fmax(*free_at, now()) + bytes / table->settings.level[NODE].bytes_per_us;
    *free_at = done_at;
    if (done_at > now() + latency) {
        unlock_table();
        sleep_until(done_at - latency / 2);
        lock_table();
    }
    for (int rank = 0; rank < table->settings.ranks; rank++) {
        if (rank == my_rank || level_between(rank, my_rank) != NODE) continue;
        table->sleepers[rank].active_at = done_at;
        ask_to_look(rank, done_at + latency);
    }
    unlock_table();
    note_activity();
}

// A message is copied in by its sender and out by its receiver, and each pays half.
WRAPPER void *memcpy(void *target, const void *source, size_t length) {
    memmove(target, source, length);
    if (is_shared(target) || is_shared(source)) cross_memory_link(length / 2.0);
    return target;
}

// A long message is copied once, straight from its sender.
WRAPPER ssize_t process_vm_readv(pid_t process, const struct iovec *local, unsigned long local_count,
                                 const struct iovec *remote, unsigned long remote_count,
                                 unsigned long flags) {
    ssize_t length = REAL(process_vm_readv)(process, local, local_count, remote, remote_count, flags);
    if (table && length > 0) cross_memory_link(length);
    return length;
}
