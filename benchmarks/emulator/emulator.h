// The emulated network: a library preloaded into MPI ranks that all run on this machine.
//
// Data goes straight into the real loopback sockets, and the receiver is kept from reading it until
// it would have arrived. There is no router process: the ranks share one table, and whichever holds
// its lock brings the links up to date. Times are microseconds of the monotonic clock.
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

// What the library exports: replacements for functions of the C library.
#define WRAPPER __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
#define REAL(function)                                                        \
    ({                                                                        \
        static __typeof__(&function) next;                                    \
        if (!next) next = (__typeof__(&function))dlsym(RTLD_NEXT, #function); \
        next;                                                                 \
    })

enum { NODE, SWITCH, GROUP, GLOBAL, LEVELS };
enum { PORTS_PER_FAMILY = 1 << 16, PORTS = 2 * PORTS_PER_FAMILY };
enum { SEGMENTS_PER_STREAM = 256, REMEMBERED_WRITES = 8191 };

// Written by __init__.py, already slowed down.
typedef struct {
    int64_t ranks;
    double send_overhead;
    struct {
        double latency, bytes_per_us;
    } level[LEVELS];
    int32_t place[MAX_RANKS][GLOBAL]; // each rank's node, switch and group, all below MAX_RANKS
} Settings;

// A message, or a piece of a long one. Its number is 0 for none, as every process maps the table
// at another address.
typedef int32_t SegmentNumber;
typedef struct {
    double ready_at, arrives_at; // it arrives at infinity until its last byte has left
    int32_t length, target;
    SegmentNumber next; // in its sender's queue
} Segment;

// One direction of a connection.
typedef struct {
    int32_t source, target;
    int64_t segments_sent, segments_arrived, bytes_arrived;
    _Atomic bool greeted; // the receiver reads it without the lock
    bool sender_blocked;
    Segment ring[SEGMENTS_PER_STREAM];
} Stream;

// A rank transmits its segments one at a time, in the order it sent them.
typedef struct {
    SegmentNumber first, last;
    double starts_at, bytes_left, bytes_per_us; // of the first
    double overhead_ends_at;
} Transmitter;

typedef struct {
    uint32_t doorbell;
    double asleep_until; // 0 while awake
    double look_at;      // when something that has no segment will be there to see; 0 for nothing
    double active_at;    // when the rank, or its node's shared memory, last moved data
} Sleeper;

// A recent copy into shared memory.
typedef struct {
    uint64_t place;
    double visible_at;
} Write;

typedef struct {
    Settings settings;
    int64_t bytes_sent[MAX_RANKS][MAX_RANKS]; // read by __init__.py
    pthread_mutex_t lock;
    double advanced_to;
    Transmitter transmitters[MAX_RANKS];
    Sleeper sleepers[MAX_RANKS];
    Write writes[REMEMBERED_WRITES];
    double memory_free_at[MAX_RANKS]; // by node
    int32_t listener_at[PORTS];       // a rank, plus one
    // A connection plus one, by its listener and its port of origin. Linux gives the same port to
    // connections that lead to different listeners.
    int32_t connection_to[MAX_RANKS][PORTS];
    int32_t connections, max_connections;
    Stream streams[]; // two for each connection
} Table;

// table.c
extern Table *table; // null in a process that is not a rank
extern int my_rank;
bool join_if_mpi(const void *caller);
void lock_table(void);
void unlock_table(void);
void ring_after_unlock(int rank);
double now(void);
_Noreturn void fail(const char *what);

// links.c: call these with the table locked.
int level_between(int rank, int other_rank);
void advance_links(double end);
bool has_room_for(const Stream *stream, int64_t length);
void transmit(Stream *stream, int64_t length, bool starts_message);
bool collect_arrivals(Stream *stream);
double earliest_arrival(const Stream *stream);
enum { SEGMENT_BYTES = 256 << 10, MAX_SEND_BYTES = 32 * SEGMENT_BYTES };

// sockets.c: call these with the table locked.
double next_arrival(void);
bool has_unread_bytes(void);

// idle.c: call the last three with the table locked.
void note_activity(void);
void sleep_until(double time);
void wake_by(int rank, double time);
void ask_to_look(int rank, double time);
void alert_node(double changed_at);
