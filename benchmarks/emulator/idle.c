// MPICH waits by polling. Here a rank whose polls find nothing sleeps until there is something to
// see, so that many ranks can share few cores.
#include "emulator.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// MPICH may need a few rounds to finish what it has, and polls once or twice without waiting.
enum { POLLS_BEFORE_SLEEP = 6 };
// A longer gap between two polls means that the rank did something else, and a much longer one
// that it did more than wait for a core.
static const double POLL_GAP_US = 100, AWAY_FROM_MPI_US = 1000;
// Naps catch what nobody announces. They grow with the quiet that came before them.
static const double SHORT_NAP_US = 100, NETWORK_NAP_US = 4000, LONGEST_NAP_US = 50000;

static const double LONGEST_HEAD_START_US = 60;

static __thread int idle_polls;
static __thread double polled_at, head_start = 20;

static struct timespec timespec_of(double time) {
    int64_t nanoseconds = time * 1e3 + 1;
    return (struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000};
}

void sleep_until(double time) {
    struct timespec end = timespec_of(time);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) continue;
}

void note_activity(void) {
    idle_polls = 0;
    table->sleepers[my_rank].active_at = now();
}

void wake_by(int rank, double time) {
    Sleeper *sleeper = &table->sleepers[rank];
    if (time >= sleeper->asleep_until) return;
    sleeper->asleep_until = 0;
    sleeper->doorbell++;
    ring_after_unlock(rank);
}

void ask_to_look(int rank, double time) {
    Sleeper *sleeper = &table->sleepers[rank];
    if (!sleeper->look_at || time < sleeper->look_at) sleeper->look_at = time;
    wake_by(rank, time);
}

void alert_node(double changed_at) {
    for (int rank = 0; rank < table->settings.ranks; rank++) {
        if (rank == my_rank || level_between(rank, my_rank) != NODE) continue;
        table->sleepers[rank].active_at = changed_at;
        ask_to_look(rank, changed_at + table->settings.level[NODE].latency);
    }
}

static bool shares_its_node(void) {
    return table->settings.ranks > 1 && level_between(0, 1) == NODE;
}

static double nap_length(const Sleeper *me) {
    double shortest = has_unread_bytes() ? SHORT_NAP_US
                      : shares_its_node() ? table->settings.level[NODE].latency
                                          : NETWORK_NAP_US;
    return fmin(fmax(shortest, now() - me->active_at), LONGEST_NAP_US);
}

// Waking takes tens of microseconds, so the alarm is set early and any time left is spun away.
// The head start settles where one wake in three is early.
static void wait_for_doorbell(Sleeper *me, uint32_t rings, double until) {
    if (until - head_start > now()) {
        struct timespec alarm = timespec_of(until - head_start);
        long result = syscall(SYS_futex, &me->doorbell, FUTEX_WAIT_BITSET, rings, &alarm, NULL,
                              FUTEX_BITSET_MATCH_ANY);
        if (!result || errno != ETIMEDOUT) return;
        head_start = fmin(head_start + (now() < until ? -2 : 1), LONGEST_HEAD_START_US);
    }
    while (now() < until) continue;
}

static void sleep_while_idle(void) {
    Sleeper *me = &table->sleepers[my_rank];
    lock_table();
    double nap_ends_at = now() + nap_length(me);
    for (;;) {
        double until = fmin(next_arrival(), me->look_at ? me->look_at : nap_ends_at);
        if (until <= table->advanced_to) break;
        me->asleep_until = until;
        uint32_t rings = me->doorbell;
        unlock_table();
        wait_for_doorbell(me, rings, until);
        lock_table();
        me->asleep_until = 0;
    }
    if (me->look_at <= table->advanced_to) me->look_at = 0;
    unlock_table();
}

static void prepare_poll(void) {
    double gap = now() - polled_at;
    if (gap > POLL_GAP_US) note_activity();
    if (++idle_polls > POLLS_BEFORE_SLEEP) {
        sleep_while_idle();
        idle_polls = 1;
    } else if (idle_polls == 1) {
        lock_table();
        next_arrival();
        // A shared-memory collective may begin by setting a flag, which no wrapper sees.
        if (gap > AWAY_FROM_MPI_US) alert_node(now());
        unlock_table();
    }
    polled_at = now();
}

WRAPPER int epoll_wait(int set, struct epoll_event *events, int capacity, int timeout) {
    if (table && !timeout) prepare_poll();
    return epoll_pwait(set, events, capacity, timeout, NULL);
}

// MPICH 5 yields after every poll, which hands a whole time slice to any other busy process.
WRAPPER int sched_yield(void) {
    return table && now() - polled_at < POLL_GAP_US ? 0 : REAL(sched_yield)();
}
