// The within-node level. MPICH offers no way to send between ranks of a node other than through
// shared memory, so its copies are watched: each takes its time on the node's memory link, and the
// node's other ranks see the outcome one latency later.
#include "emulator.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { MAX_REGIONS = 1024 };

static struct {
    const char *start, *end;
    uint64_t place; // of the start: the same in every rank, unlike the address
} regions[MAX_REGIONS];
static int region_count;

WRAPPER void *mmap(void *hint, size_t length, int protection, int flags, int file, off_t offset) {
    char *start = REAL(mmap)(hint, length, protection, flags, file, offset);
    if (start == MAP_FAILED || !(flags & MAP_SHARED) || !join_if_mpi(CALLER)) return start;
    struct stat status;
    if (fstat(file, &status)) return start;
    errno = ENOMEM;
    if (region_count == MAX_REGIONS) fail("too many regions of shared memory");
    regions[region_count].place = ((uint64_t)status.st_ino << 32) + offset;
    regions[region_count].start = start;
    regions[region_count++].end = start + length;
    return start;
}

WRAPPER int munmap(void *start, size_t length) {
    for (int i = 0; i < region_count; i++)
        if (regions[i].start == start) regions[i] = regions[--region_count];
    return REAL(munmap)(start, length);
}

// An address's place in shared memory, or 0 if it is not there.
static uint64_t place_of(const char *address) {
    for (int i = 0; i < region_count; i++)
        if (regions[i].start <= address && address < regions[i].end)
            return regions[i].place + (address - regions[i].start);
    return 0;
}

// Charges a copy to the memory link, and returns when other ranks can see it. A sleep for every
// small copy would cost more than the copy, so this rank may run a little ahead.
static double cross_memory_link(double bytes) {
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
    alert_node(done_at);
    unlock_table();
    note_activity();
    return done_at + latency;
}

// A message is copied in by its sender and out by its receiver, and each pays half.
WRAPPER void *memcpy(void *target, const void *source, size_t length) {
    memmove(target, source, length);
    uint64_t read = place_of(source), written = place_of(target);
    if (!read && !written) return target;
    Write origin = table->writes[read % REMEMBERED_WRITES];
    if (read && origin.place == read && origin.visible_at > now()) sleep_until(origin.visible_at);
    double visible_at = cross_memory_link(length / 2.0);
    if (written) table->writes[written % REMEMBERED_WRITES] = (Write){written, visible_at};
    return target;
}

// A long message is copied once, straight from its sender.
WRAPPER ssize_t process_vm_readv(pid_t sender, const struct iovec *to, unsigned long to_count,
                                 const struct iovec *from, unsigned long from_count,
                                 unsigned long flags) {
    ssize_t length = REAL(process_vm_readv)(sender, to, to_count, from, from_count, flags);
    if (table && length > 0) cross_memory_link(length);
    return length;
}
