// Signing in over PMI-1, which MPICH and its descendants speak with Hydra, Slurm and Flux.
//
// Slurm takes one greeting on a rank's socket, and that must be MPI's. So a thread relays the socket
// during MPI_Init, and slips our request in after the greeting, ahead of MPI's barriers.
#define _GNU_SOURCE
#include "roll_call.h"
#include "../intercept/unlinked_mpi.h"

#ifndef OPEN_MPI
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LINE_BYTES = 1024 };

static int pmi_socket, launcher, relay_end, own_rank;
static pthread_t relay_thread;
static bool is_relaying;
static char job[256];  // empty until this rank has signed in

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static bool send_whole(int to, const char *bytes, ssize_t count) {
    return TEMP_FAILURE_RETRY(send(to, bytes, count, MSG_NOSIGNAL)) == count;
}

// Returns the launcher's answer, which lasts until the next request.
static const char *ask(int server, const char *request) {
    static char answer[LINE_BYTES];
    char *end = answer;
    if (send_whole(server, request, strlen(request)))
        while (end < answer + LINE_BYTES - 1 && TEMP_FAILURE_RETRY(recv(server, end, 1, 0)) == 1 &&
               *end != '\n')
            end++;
    *end = 0;
    return answer;
}

static void sign_in(void) {
    char request[LINE_BYTES];
    const char *name = strstr(ask(launcher, "cmd=get_my_kvsname\n"), " kvsname=");
    if (!name || sscanf(name, " kvsname=%255s", job) != 1) return;
    sprintf(request, "cmd=put kvsname=%s key=" SIGNATURE_KEY "-%d value=here\n", job, own_rank);
    ask(launcher, request);
}

static void *relay(void *unused) {
    struct pollfd ends[] = {{relay_end, POLLIN, 0}, {launcher, POLLIN, 0}};
    for (bool has_asked = false; TEMP_FAILURE_RETRY(poll(ends, 2, -1)) > 0;) {
        char bytes[LINE_BYTES] = "";
        bool is_request = ends[0].revents;
        ssize_t count = TEMP_FAILURE_RETRY(recv(ends[!is_request].fd, bytes, LINE_BYTES - 1, 0));
        if (count <= 0) break;
        // PMI-2 has the same greeting, but its requests start with their length.
        if (is_request && !has_asked && !starts_with(bytes, "cmd=init ")) {
            has_asked = true;
            if (starts_with(bytes, "cmd=")) sign_in();
        }
        if (!send_whole(ends[is_request].fd, bytes, count)) break;
    }
    shutdown(relay_end, SHUT_RDWR);
    return unused;
}

void begin_signing_in(void) {
    int pair[2];
    if (!getenv("PMI_FD") || !getenv("PMI_RANK")) return;
    pmi_socket = atoi(getenv("PMI_FD"));
    own_rank = atoi(getenv("PMI_RANK"));
    if (getsockname(pmi_socket, &(struct sockaddr){0}, &(socklen_t){0})) return;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) return;
    launcher = fcntl(pmi_socket, F_DUPFD_CLOEXEC, 0);
    relay_end = pair[0];
    is_relaying = !pthread_create(&relay_thread, NULL, relay, NULL);
    if (is_relaying) dup2(pair[1], pmi_socket);
    close(pair[1]);
}

bool end_signing_in(void) {
    if (!is_relaying) return false;
    shutdown(pmi_socket, SHUT_WR);
    pthread_join(relay_thread, NULL);
    dup2(launcher, pmi_socket);
    close(launcher);
    close(relay_end);
    // Slurm shows signatures only after a barrier, which a job on one node may never ask it for.
    return *job && has_signed_in(own_rank);
}

bool has_signed_in(int rank) {
    char request[LINE_BYTES];
    sprintf(request, "cmd=get kvsname=%s key=" SIGNATURE_KEY "-%d\n", job, rank);
    return strstr(ask(pmi_socket, request), " value=here");
}
#endif
