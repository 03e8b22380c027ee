// Preloaded so that many ranks can share few cores: a poll that finds nothing takes a short nap.
#define _GNU_SOURCE
#include <poll.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <time.h>

enum { POLLS_PER_NAP = 4 };
static const struct timespec NAP = {.tv_nsec = 200000};

int epoll_wait(int set, struct epoll_event *events, int capacity, int timeout) {
    static __thread unsigned empty_polls;
    int count = epoll_pwait(set, events, capacity, timeout, NULL);
    if (count == 0 && ++empty_polls % POLLS_PER_NAP == 0)
        ppoll(&(struct pollfd){.fd = set, .events = POLLIN}, 1, &NAP, NULL);
    return count;
}
