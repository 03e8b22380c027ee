// The testbed's network: one user-space IP router with a tun device in each namespace.
// Slot i has address 10.77.0.(i+1); the head has 10.77.0.254 and sees no delay.
// A packet queues on every link of its path in turn, then waits out its level's latency.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SLOTS = 64, MAX_QUEUED = 1 << 18, HEAD_OCTET = 254, ARRIVED = -1 };

typedef struct {
    double due;
    long order;
    int source, target, hop, length;
    char *bytes;
} Packet;

static Packet heap[MAX_QUEUED];
static int queued;
static int slots, tun[MAX_SLOTS + 1];
static int unit[3][MAX_SLOTS]; // each slot itself, its switch and its group
static double latency[3], bytes_per_second, link_free_at[3][2][MAX_SLOTS];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static int before(const Packet *a, const Packet *b) {
    return a->due < b->due || (a->due == b->due && a->order < b->order);
}

static void push(Packet packet) {
    int i = queued++;
    for (; i && before(&packet, &heap[(i - 1) / 2]); i = (i - 1) / 2) heap[i] = heap[(i - 1) / 2];
    heap[i] = packet;
}

static Packet pop(void) {
    Packet first = heap[0], last = heap[--queued];
    int i = 0;
    for (int child; (child = 2 * i + 1) < queued; i = child) {
        if (child + 1 < queued && before(&heap[child + 1], &heap[child])) child++;
        if (!before(&heap[child], &last)) break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    return first;
}

// 0: same switch, 1: same group, 2: different groups.
static int level(const Packet *p) {
    if (unit[1][p->source] == unit[1][p->target]) return 0;
    return unit[2][p->source] == unit[2][p->target] ? 1 : 2;
}

// The link that the packet crosses next, or NULL at the end of its path.
static double *next_link(const Packet *p) {
    int top = level(p), up = p->hop <= top, tier = up ? p->hop : 2 * top + 1 - p->hop;
    if (tier < 0) return NULL;
    return &link_free_at[tier][up][unit[tier][up ? p->source : p->target]];
}

static void deliver(int slot, const void *bytes, int length) {
    if (write(tun[slot], bytes, length) < 0) perror("write");
}

static void advance(Packet p) {
    if (p.hop == ARRIVED) {
        deliver(p.target, p.bytes, p.length);
        free(p.bytes);
        return;
    }
    double *link = next_link(&p);
    if (link) {
        p.due = *link = (p.due > *link ? p.due : *link) + p.length / bytes_per_second;
        p.hop++;
    } else {
        p.due += latency[level(&p)];
        p.hop = ARRIVED;
    }
    push(p);
}

static void receive(int source) {
    static unsigned char ip[65536];
    static long order;
    for (int burst = 0, length; burst < 16 && (length = read(tun[source], ip, sizeof ip)) > 0; burst++) {
        if (length < 20 || ip[0] >> 4 != 4 || ip[16] != 10 || ip[17] != 77 || ip[18] != 0) continue;
        int target = ip[19] == HEAD_OCTET ? slots : ip[19] - 1;
        if (target < 0 || target > slots || queued == MAX_QUEUED) continue;
        if (source == slots || target == slots) deliver(target, ip, length);
        else push((Packet){now(), order++, source, target, 0, length, memcpy(malloc(length), ip, length)});
    }
}

static int open_tun(const char *name, int slot) {
    char path[128];
    if (slot < slots) snprintf(path, sizeof path, "/run/netns/%s-%d", name, slot);
    else snprintf(path, sizeof path, "/run/netns/%s-head", name);
    struct ifreq request = {.ifr_name = "fabric", .ifr_flags = IFF_TUN | IFF_NO_PI};
    int namespace = open(path, O_RDONLY), device = -1;
    if (namespace < 0 || setns(namespace, CLONE_NEWNET) ||
        (device = open("/dev/net/tun", O_RDWR | O_NONBLOCK)) < 0 || ioctl(device, TUNSETIFF, &request)) {
        perror(path);
        exit(1);
    }
    close(namespace);
    return device;
}

int main(int argc, char **argv) {
    if (argc != 8 || (slots = atoi(argv[1])) > MAX_SLOTS) {
        fputs("usage: router SLOTS US_SWITCH US_GROUP US_GLOBAL MBIT SECONDS NAME <PLACES\n", stderr);
        return 2;
    }
    for (int slot, leaf, group; scanf("%*s %d %d %d", &slot, &leaf, &group) == 3;)
        unit[0][slot] = slot, unit[1][slot] = leaf, unit[2][slot] = group;
    for (int i = 0; i < 3; i++) latency[i] = atof(argv[2 + i]) * 1e-6;
    bytes_per_second = atof(argv[5]) * 1e6 / 8;

    int ready = epoll_create1(0);
    for (int slot = 0; slot <= slots; slot++) {
        tun[slot] = open_tun(argv[7], slot);
        epoll_ctl(ready, EPOLL_CTL_ADD, tun[slot], &(struct epoll_event){EPOLLIN, {.u32 = slot}});
    }
    prctl(PR_SET_TIMERSLACK, 1);
    for (double end = now() + atof(argv[6]); now() < end;) {
        while (queued && heap[0].due <= now()) advance(pop());
        double wait = queued ? heap[0].due - now() : 0.5;
        struct timespec timeout = {0, (wait < 0 ? 0 : wait > 0.5 ? 0.5 : wait) * 1e9};
        struct epoll_event events[64];
        int count = epoll_pwait2(ready, events, 64, &timeout, NULL);
        for (int i = 0; i < count; i++) receive(events[i].data.u32);
    }
}
