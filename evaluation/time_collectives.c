// Times collectives without any of the tuner's code, as a second opinion on its figures.
//
//     mpicc -O2 -o time_collectives time_collectives.c
//     mpiexec ./time_collectives COLLECTIVE REPEATS BYTES...
//
// Calls carry ints, or doubles after -DDOUBLES.
// A size is one rank's block, which a barrier ignores. In alltoallv_skewed, every fourth rank
// exchanges whole blocks with all, and other pairs exchange an eighth of one or nothing.
// Prints one JSON line per size: the median time from a common start until the last rank finished.
// Exits 1 if a result was wrong or the ranks could not start together, and 2 on bad arguments.
#define _POSIX_C_SOURCE 200809L
#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef DOUBLES
typedef double element;
#define ELEMENT MPI_DOUBLE
#else
typedef int element;
#define ELEMENT MPI_INT
#endif

enum collective {
    BCAST, IBCAST, REDUCE, IREDUCE, ALLREDUCE, IALLREDUCE, ALLGATHER, ALLGATHERV, ALLTOALL,
    ALLTOALLV, ALLTOALLV_SKEWED, GATHER, SCATTER, REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, BARRIER,
    COLLECTIVES
};
static const char *const NAMES[COLLECTIVES] = {
    "bcast", "ibcast", "reduce", "ireduce", "allreduce", "iallreduce", "allgather", "allgatherv",
    "alltoall", "alltoallv", "alltoallv_skewed", "gather", "scatter", "reduce_scatter",
    "reduce_scatter_block", "barrier"};

struct call {
    enum collective collective;
    int count;  // of one block
    size_t inputs, outputs;  // elements
    element *input, *output;
    int *counts, *offsets;
};

enum { ROOT = 0, PINGS = 10, WARM_UPS = 2, MAX_LATE_STARTS_PER_REPEAT = 5 };
static const double SLEEP_BEYOND_US = 100;  // a shorter wait spins, since a sleep overshoots

// All coordination is point-to-point, so that the tuning under test cannot affect it.
struct report {
    double late_us, elapsed_us, wrong;
};
enum { REPORT_FIELDS = sizeof(struct report) / sizeof(double) };

static int rank, ranks;
static double offset_us;  // the root's clock less this rank's

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3 + offset_us;
}

static double larger(double a, double b) { return a > b ? a : b; }

static void send_doubles(const void *values, int count, int peer) {
    MPI_Send(values, count, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
}

static void receive_doubles(void *values, int count, int peer) {
    MPI_Recv(values, count, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// Sets each rank's offset from its quickest round trip. Returns, on the root, the longest of those.
static double synchronise_clocks(void) {
    if (rank != ROOT) {
        for (int ping = 0; ping < PINGS; ping++) {
            receive_doubles(NULL, 0, ROOT);
            send_doubles(&(double){now_us()}, 1, ROOT);
        }
        receive_doubles(&offset_us, 1, ROOT);
        return 0;
    }
    double longest_us = 0;
    for (int peer = 1; peer < ranks; peer++) {
        double quickest_us = 0, peer_offset_us = 0;
        for (int ping = 0; ping < PINGS; ping++) {
            double sent_us = now_us(), peer_us;
            send_doubles(NULL, 0, peer);
            receive_doubles(&peer_us, 1, peer);
            double trip_us = now_us() - sent_us;
            if (ping == 0 || trip_us < quickest_us) {
                quickest_us = trip_us;
                peer_offset_us = sent_us + trip_us / 2 - peer_us;
            }
        }
        send_doubles(&peer_offset_us, 1, peer);
        longest_us = larger(longest_us, quickest_us);
    }
    return longest_us;
}

// Returns the root's value.
static double share(double value) {
    if (rank != ROOT) receive_doubles(&value, 1, ROOT);
    for (int peer = 1; rank == ROOT && peer < ranks; peer++) send_doubles(&value, 1, peer);
    return value;
}

// Returns, on the root, the largest of each field.
static struct report worst_of(struct report worst) {
    if (rank != ROOT) send_doubles(&worst, REPORT_FIELDS, ROOT);
    for (int peer = 1; rank == ROOT && peer < ranks; peer++) {
        struct report other;
        receive_doubles(&other, REPORT_FIELDS, peer);
        worst.late_us = larger(worst.late_us, other.late_us);
        worst.elapsed_us = larger(worst.elapsed_us, other.elapsed_us);
        worst.wrong = larger(worst.wrong, other.wrong);
    }
    return worst;
}

static void wait_until(double start_us) {
    for (double left_us; (left_us = start_us - now_us()) > 0;) {
        if (left_us <= SLEEP_BEYOND_US) continue;
        long long nap_ns = (left_us - SLEEP_BEYOND_US) * 1e3;
        nanosleep(&(struct timespec){nap_ns / 1000000000, nap_ns % 1000000000}, NULL);
    }
}

static int input_of(int sender, size_t index) { return index % 251 + 1 + sender; }

static int sum_at(size_t index) { return ranks * input_of(0, index) + ranks * (ranks - 1LL) / 2; }

static int expected(const struct call *call, size_t index) {
    size_t own_start = (size_t)rank * call->count;
    switch (call->collective) {
        case BCAST:
        case IBCAST: return input_of(ROOT, index);
        case REDUCE:
        case IREDUCE: return rank == ROOT ? sum_at(index) : call->output[index];
        case ALLGATHER:
        case ALLGATHERV: return input_of(index / call->count, index % call->count);
        case GATHER: return rank == ROOT ? input_of(index / call->count, index % call->count) : -1;
        case SCATTER: return input_of(ROOT, own_start + index);
        case ALLTOALL:
        case ALLTOALLV:
        case ALLTOALLV_SKEWED:
            if ((int)(index % call->count) >= call->counts[index / call->count]) return -1;
            return input_of(index / call->count, own_start + index % call->count);
        case REDUCE_SCATTER:
        case REDUCE_SCATTER_BLOCK: return sum_at(own_start + index);
        default: return sum_at(index);
    }
}

static bool is_right(const struct call *call) {
    for (size_t i = 0; i < call->outputs; i++)
        if (call->output[i] != expected(call, i)) return false;
    return true;
}

static void make(const struct call *call) {
    element *in = call->input, *out = call->output;
    int n = call->count;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request = MPI_REQUEST_NULL;
    switch (call->collective) {
        case BCAST: MPI_Bcast(out, n, ELEMENT, ROOT, world); break;
        case IBCAST: MPI_Ibcast(out, n, ELEMENT, ROOT, world, &request); break;
        case REDUCE: MPI_Reduce(in, out, n, ELEMENT, MPI_SUM, ROOT, world); break;
        case IREDUCE: MPI_Ireduce(in, out, n, ELEMENT, MPI_SUM, ROOT, world, &request); break;
        case ALLREDUCE: MPI_Allreduce(in, out, n, ELEMENT, MPI_SUM, world); break;
        case IALLREDUCE: MPI_Iallreduce(in, out, n, ELEMENT, MPI_SUM, world, &request); break;
        case ALLGATHER: MPI_Allgather(in, n, ELEMENT, out, n, ELEMENT, world); break;
        case ALLGATHERV:
            MPI_Allgatherv(in, n, ELEMENT, out, call->counts, call->offsets, ELEMENT, world);
            break;
        case ALLTOALL: MPI_Alltoall(in, n, ELEMENT, out, n, ELEMENT, world); break;
        case ALLTOALLV:
        case ALLTOALLV_SKEWED:
            MPI_Alltoallv(in, call->counts, call->offsets, ELEMENT, out, call->counts,
                          call->offsets, ELEMENT, world);
            break;
        case GATHER: MPI_Gather(in, n, ELEMENT, out, n, ELEMENT, ROOT, world); break;
        case SCATTER: MPI_Scatter(in, n, ELEMENT, out, n, ELEMENT, ROOT, world); break;
        case REDUCE_SCATTER:
            MPI_Reduce_scatter(in, out, call->counts, ELEMENT, MPI_SUM, world);
            break;
        case REDUCE_SCATTER_BLOCK:
            MPI_Reduce_scatter_block(in, out, n, ELEMENT, MPI_SUM, world);
            break;
        default: MPI_Barrier(world);
    }
    if (request != MPI_REQUEST_NULL) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static struct report time_call(const struct call *call, double lead_us) {
    bool broadcasts = rank == ROOT && (call->collective == BCAST || call->collective == IBCAST);
    for (size_t i = 0; i < call->outputs; i++) call->output[i] = broadcasts ? call->input[i] : -1;
    worst_of((struct report){0});  // the root names the start only once every buffer is ready
    double start_us = share(now_us() + lead_us);
    // Late is hearing of the start after it. Waiting for a shared core counts as the call's time.
    struct report report = {.late_us = now_us() - start_us};
    wait_until(start_us);
    make(call);
    report.elapsed_us = now_us() - start_us;

    // Checking waits for every rank to finish, or it would take a shared core from a slower one.
    report = worst_of(report);
    share(0);
    report.wrong = !is_right(call);
    return worst_of(report);
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) {
        perror("time_collectives");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    return memory;
}

static int skewed(int count, int peer) {
    return rank % 4 == 1 || peer % 4 == 1 ? count : (rank + peer) % 2 * ((count + 7) / 8);
}

static struct call prepare(enum collective collective, int count) {
    bool exchanges = collective >= ALLTOALL && collective <= ALLTOALLV_SKEWED;
    bool gathers = exchanges || collective == ALLGATHER || collective == ALLGATHERV ||
                   (collective == GATHER && rank == ROOT);
    bool scatters = exchanges || collective == REDUCE_SCATTER ||
                    collective == REDUCE_SCATTER_BLOCK || (collective == SCATTER && rank == ROOT);
    struct call call = {.collective = collective, .count = count};
    call.inputs = (size_t)count * (scatters ? ranks : 1);
    call.outputs = (size_t)count * (gathers ? ranks : 1);
    // One allocation holds all four arrays.
    call.input = allocate((call.inputs + call.outputs + 2 * ranks) * sizeof(element));
    call.output = call.input + call.inputs;
    call.counts = (int *)(call.output + call.outputs);
    call.offsets = call.counts + ranks;
    for (size_t i = 0; i < call.inputs; i++) call.input[i] = input_of(rank, i);
    for (int peer = 0; peer < ranks; peer++) {
        call.counts[peer] = collective == ALLTOALLV_SKEWED ? skewed(count, peer) : count;
        call.offsets[peer] = (size_t)peer * count;
    }
    return call;
}

// Returns, on the root, whether the figure can be trusted.
static bool time_size(enum collective collective, int bytes, int repeats, double round_trip_us) {
    if (collective == BARRIER) bytes = 0;
    struct call prepared = prepare(collective, bytes / sizeof(element));
    int kept = 0, late_starts = 0;
    double *times_us = allocate(repeats * sizeof *times_us);
    double lead_us = round_trip_us + 200.0 * ranks;
    bool right = true;

    for (int call = 0; share(kept < repeats && late_starts / MAX_LATE_STARTS_PER_REPEAT < repeats);
         call++) {
        struct report report = time_call(&prepared, lead_us);
        right = right && !report.wrong;
        if (rank != ROOT || call < WARM_UPS) continue;
        if (report.late_us <= 0) {
            times_us[kept++] = report.elapsed_us;
        } else {
            late_starts++;
            lead_us += report.late_us;
        }
    }
    if (rank == ROOT && kept) {
        qsort(times_us, kept, sizeof *times_us, compare_doubles);
        printf("{\"collective\": \"%s\", \"ranks\": %d, \"bytes\": %d, \"time_us\": %.3f, "
               "\"min_us\": %.3f, \"max_us\": %.3f, \"repeats\": %d, \"late_starts\": %d, "
               "\"right\": %s}\n",
               NAMES[collective], ranks, bytes, (times_us[(kept - 1) / 2] + times_us[kept / 2]) / 2,
               times_us[0], times_us[kept - 1], kept, late_starts, right ? "true" : "false");
        fflush(stdout);
    }
    if (rank == ROOT && kept < repeats)
        fprintf(stderr, "%d bytes: only %d calls started on time; use idle cores\n", bytes, kept);
    free(prepared.input);
    free(times_us);
    return rank != ROOT || (right && kept == repeats);
}

// Returns 0 unless the text is a positive multiple of `unit`.
static int parse_multiple(const char *text, int unit) {
    char *end;
    long value = strtol(text, &end, 10);
    return *end || value < 1 || value > INT_MAX || value % unit ? 0 : value;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    enum collective collective = 0;
    while (argc > 1 && collective < COLLECTIVES && strcmp(argv[1], NAMES[collective])) collective++;
    bool usable = argc > 3 && collective < COLLECTIVES && parse_multiple(argv[2], 1);
    for (int i = 3; i < argc; i++) usable = usable && parse_multiple(argv[i], sizeof(element));
    if (!usable) {
        if (rank == ROOT)
            fprintf(stderr, "usage: time_collectives COLLECTIVE REPEATS BYTES...\n"
                            "Each size is a positive multiple of %zu.\n", sizeof(element));
        MPI_Finalize();
        return 2;
    }

    bool trusted = true;
    for (int i = 3; i < argc; i++) {
        offset_us = 0;  // clocks drift, so each size starts from a fresh estimate
        double round_trip_us = synchronise_clocks();
        trusted &= time_size(collective, atoi(argv[i]), atoi(argv[2]), round_trip_us);
    }
    MPI_Finalize();
    return !trusted;
}
