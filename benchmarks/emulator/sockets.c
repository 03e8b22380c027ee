// The sockets between ranks: recognising them, scheduling sends, and hiding data until it is due.
#include "emulator.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

enum { MAX_DESCRIPTORS = 4096 };

typedef struct {
    Stream *in, *out; // null unless the descriptor leads to another rank
    int64_t bytes_read;
    bool mid_message;
} Socket;

static Socket sockets[MAX_DESCRIPTORS];
static int descriptor_limit;

static Socket *socket_at(int descriptor) {
    bool known = descriptor >= 0 && descriptor < descriptor_limit && sockets[descriptor].in;
    return known ? &sockets[descriptor] : NULL;
}

// IPv6's come after IPv4's, since two ranks may listen on one number, each in its own family.
static int port_of(const struct sockaddr *address) {
    if (address->sa_family != AF_INET && address->sa_family != AF_INET6) return 0;
    int port = ntohs(((const struct sockaddr_in *)address)->sin_port); // both keep it at one offset
    return address->sa_family == AF_INET6 ? PORTS_PER_FAMILY + port : port;
}

static int port_by(int (*get_name)(int, __SOCKADDR_ARG, socklen_t *), int descriptor) {
    struct sockaddr_storage storage = {0};
    struct sockaddr *address = (struct sockaddr *)&storage;
    get_name(descriptor, address, &(socklen_t){sizeof storage});
    return port_of(address);
}

static void track(int descriptor, Stream *in, Stream *out) {
    errno = EMFILE;
    if (descriptor >= MAX_DESCRIPTORS) fail("cannot follow a connection");
    sockets[descriptor] = (Socket){.in = in, .out = out};
    if (descriptor >= descriptor_limit) descriptor_limit = descriptor + 1;
}

WRAPPER int listen(int descriptor, int backlog) {
    int result = REAL(listen)(descriptor, backlog);
    if (result || !join_if_mpi(CALLER)) return result;
    int port = port_by(getsockname, descriptor);
    if (port) table->listener_at[port] = my_rank + 1;
    return result;
}

WRAPPER int connect(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t size) {
    int peer = table ? table->listener_at[port_of(address.__sockaddr__)] - 1 : -1;
    if (peer < 0) return REAL(connect)(descriptor, address, size);
    lock_table(); // held throughout, so that the peer cannot accept before the port is recorded
    int result = REAL(connect)(descriptor, address, size), error = errno;
    if (!result || error == EINPROGRESS) {
        errno = ENOBUFS;
        if (table->connections == table->max_connections) fail("too many connections");
        Stream *out = &table->streams[2 * table->connections++], *in = out + 1;
        out->source = in->target = my_rank;
        out->target = in->source = peer;
        table->connection_to[peer][port_by(getsockname, descriptor)] = table->connections;
        track(descriptor, in, out);
        ask_to_look(peer, now());
    }
    unlock_table();
    errno = error;
    return result;
}

WRAPPER int accept(int listener, __SOCKADDR_ARG address, socklen_t *size) {
    int descriptor = REAL(accept)(listener, address, size);
    if (descriptor < 0 || !table) return descriptor;
    if (table->listener_at[port_by(getsockname, listener)] != my_rank + 1) return descriptor;
    lock_table();
    int connection = table->connection_to[my_rank][port_by(getpeername, descriptor)] - 1;
    if (connection >= 0)
        track(descriptor, &table->streams[2 * connection], &table->streams[2 * connection + 1]);
    unlock_table();
    note_activity();
    return descriptor;
}

WRAPPER int close(int descriptor) {
    Socket *socket = socket_at(descriptor);
    if (socket) *socket = (Socket){0};
    return REAL(close)(descriptor);
}

static int64_t length_of(const struct msghdr *message) {
    int64_t length = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++) length += message->msg_iov[i].iov_len;
    return length;
}

// The message's first bytes, described in `parts`.
static struct msghdr shortened(struct msghdr message, size_t limit, struct iovec *parts) {
    size_t count = 0;
    for (; count < message.msg_iovlen && limit; limit -= parts[count++].iov_len) {
        parts[count] = message.msg_iov[count];
        if (parts[count].iov_len > limit) parts[count].iov_len = limit;
    }
    message.msg_iov = parts;
    message.msg_iovlen = count;
    return message;
}

static ssize_t try_again(void) {
    errno = EAGAIN;
    return -1;
}

static void schedule_send(Socket *socket, int64_t length, double sent_at) {
    Stream *stream = socket->out;
    advance_links(sent_at);
    if (stream->greeted) {
        transmit(stream, length, !socket->mid_message);
        table->bytes_sent[my_rank][stream->target] += length;
        wake_by(stream->target, earliest_arrival(stream));
    } else { // libfabric gives up on a connection whose greeting it can poll but not read
        stream->bytes_arrived = length;
        stream->greeted = true;
        ask_to_look(stream->target, table->advanced_to);
    }
}

WRAPPER ssize_t sendmsg(int descriptor, const struct msghdr *message, int flags) {
    Socket *socket = socket_at(descriptor);
    if (!socket) return REAL(sendmsg)(descriptor, message, flags);
    struct iovec parts[message->msg_iovlen + 1];
    struct msghdr piece = shortened(*message, MAX_SEND_BYTES, parts);
    double sent_at = now();
    ssize_t sent = has_room_for(socket->out, length_of(&piece))
                       ? REAL(sendmsg)(descriptor, &piece, flags)
                       : try_again();
    int error = errno;
    lock_table();
    socket->out->sender_blocked = sent < length_of(message);
    if (sent > 0) {
        schedule_send(socket, sent, sent_at);
        socket->mid_message = socket->out->sender_blocked;
    }
    unlock_table();
    if (sent > 0) note_activity();
    errno = error;
    return sent;
}

// With nothing on its way, a socket can still have an end or an error to report.
static ssize_t end_or_try_again(int descriptor) {
    char byte;
    ssize_t result = REAL(recv)(descriptor, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    return result > 0 ? try_again() : result;
}

WRAPPER ssize_t recvmsg(int descriptor, struct msghdr *message, int flags) {
    Socket *socket = socket_at(descriptor);
    if (!socket) return REAL(recvmsg)(descriptor, message, flags);
    Stream *stream = socket->in; // only this rank collects its arrivals, as it polls
    int64_t readable = stream->greeted ? stream->bytes_arrived - socket->bytes_read : INT64_MAX;
    if (readable <= 0) {
        bool on_its_way = stream->segments_arrived < stream->segments_sent;
        return on_its_way ? try_again() : end_or_try_again(descriptor);
    }
    struct iovec parts[message->msg_iovlen + 1];
    struct msghdr piece = shortened(*message, readable, parts);
    ssize_t received = REAL(recvmsg)(descriptor, &piece, flags);
    message->msg_flags = piece.msg_flags;
    if (received <= 0 || flags & MSG_PEEK) return received;
    socket->bytes_read += received;
    note_activity();
    if (stream->sender_blocked) {
        lock_table();
        ask_to_look(stream->source, now());
        unlock_table();
    }
    return received;
}

WRAPPER ssize_t send(int descriptor, const void *bytes, size_t length, int flags) {
    if (!socket_at(descriptor)) return REAL(send)(descriptor, bytes, length, flags);
    struct iovec part = {(void *)bytes, length};
    return sendmsg(descriptor, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}

WRAPPER ssize_t recv(int descriptor, void *bytes, size_t length, int flags) {
    if (!socket_at(descriptor)) return REAL(recv)(descriptor, bytes, length, flags);
    struct iovec part = {bytes, length};
    return recvmsg(descriptor, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}

WRAPPER ssize_t writev(int descriptor, const struct iovec *parts, int count) {
    if (!socket_at(descriptor)) return REAL(writev)(descriptor, parts, count);
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return sendmsg(descriptor, &message, 0);
}

WRAPPER ssize_t readv(int descriptor, const struct iovec *parts, int count) {
    if (!socket_at(descriptor)) return REAL(readv)(descriptor, parts, count);
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return recvmsg(descriptor, &message, 0);
}

// What a libfabric built with _FORTIFY_SOURCE calls instead.
WRAPPER ssize_t __recv_chk(int descriptor, void *bytes, size_t length, size_t room, int flags) {
    if (length > room) abort();
    return recv(descriptor, bytes, length, flags);
}

// Makes readable what is due. The answer is 0 if there was any, or else when there next may be.
double next_arrival(void) {
    double earliest = INFINITY;
    advance_links(now());
    for (int descriptor = 0; descriptor < descriptor_limit; descriptor++) {
        Stream *stream = sockets[descriptor].in;
        if (!stream) continue;
        earliest = collect_arrivals(stream) ? 0 : fmin(earliest, earliest_arrival(stream));
    }
    return earliest;
}

bool has_unread_bytes(void) {
    for (const Socket *socket = sockets; socket < sockets + descriptor_limit; socket++)
        if (socket->in && socket->in->bytes_arrived > socket->bytes_read) return true;
    return false;
}
