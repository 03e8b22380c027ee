// A program for the selector's own algorithms, run with spy.c. It aborts on anything wrong.
//
//     own_algorithms calls FILE    makes the file's calls, and prints the bytes sent to each rank
//     own_algorithms MODE          does what real jobs do, under a table: job, threads or crossed
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ledger.h"

#if MPI_VERSION < 4
#define MPI_Type_create_resized_c MPI_Type_create_resized
#define MPI_Reduce_c MPI_Reduce
#endif

#define CHECK(condition)                                                   \
    if (!(condition)) {                                                    \
        fprintf(stderr, "line %d, %s: %s\n", __LINE__, doing, #condition); \
        MPI_Abort(MPI_COMM_WORLD, 1);                                      \
    }

enum { ALLREDUCE, REDUCE, BCAST, ALLGATHER, REDUCE_SCATTER_BLOCK, GATHER, SCATTER, COLLECTIVES };
enum { IN_PLACE = 1, WITH_GAPS = 2 };  // odd ranks have the gaps

static char doing[200];
static int world_rank, world_size;
static long *spied_bytes;
static struct ledger *ledger = &(struct ledger){0};  // or that of a selector that has one

static long bytes_sent(void) {
    long sum = 0;
    for (int rank = 0; rank < world_size; rank++) sum += spied_bytes[rank];
    return sum;
}

static void watch(int which, const int *buffer, int count) {
    ledger->watched[which][0] = (const char *)buffer;
    ledger->watched[which][1] = (const char *)(buffer + count);
}

static int input(int rank, int index, int salt) { return (rank + 1) * (index % 1009 + salt); }

// block_calls.c tries these two with other datatypes.
static void call_with_blocks(bool gathers, int count, int root, bool in_place, int salt, MPI_Comm comm) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int total = rank == root ? size * count : 0;
    int *own = in_place ? MPI_IN_PLACE : calloc(count, sizeof(int)), *all = calloc(total, sizeof(int));
    for (int i = 0; i < count && gathers; i++) (in_place ? all + rank * count : own)[i] = input(rank, i, salt);
    for (int i = 0; i < total && !gathers; i++) all[i] = input(i / count, i % count, salt);
    watch(0, own, in_place ? 0 : count), watch(1, all, total);
    if (gathers) MPI_Gather(own, count, MPI_INT, all, count, MPI_INT, root, comm);
    else MPI_Scatter(all, count, MPI_INT, own, count, MPI_INT, root, comm);
    for (int i = 0; i < total; i++) CHECK(all[i] == input(i / count, i % count, salt));
    for (int i = 0; i < count && !in_place; i++) CHECK(own[i] == input(rank, i, salt));
    if (!in_place) free(own);
    free(all);
}

// Buffers have their exact sizes, so that AddressSanitizer sees a step beyond them.
static void call(int collective, int count, int root, int flags, int salt, MPI_Comm comm) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    root %= size;
    if (collective >= GATHER) {
        call_with_blocks(collective == GATHER, count, root, flags & IN_PLACE && rank == root, salt, comm);
        return;
    }
    bool reduces = collective != BCAST && collective != ALLGATHER;
    bool has_result = collective != REDUCE || rank == root;
    bool in_place = flags & IN_PLACE && has_result && collective != BCAST;
    int stride = flags & WITH_GAPS && !reduces && rank % 2 ? 2 : 1;
    int inputs = collective == REDUCE_SCATTER_BLOCK ? size * count : count;
    int outputs = collective == ALLGATHER ? size * count : count;
    int room = (in_place && inputs > outputs ? inputs : outputs) * stride;
    int *in = malloc(inputs * sizeof(int)), *out = has_result ? calloc(room, sizeof(int)) : NULL;
    for (int i = 0; i < inputs; i++) in[i] = input(rank, i, salt);
    for (int i = 0; i < inputs && (in_place || (collective == BCAST && rank == root)); i++)
        out[((collective == ALLGATHER) * rank * count + i) * stride] = in[i];

    MPI_Datatype type = MPI_INT;
    if (stride > 1) {
        MPI_Type_create_resized_c(MPI_INT, 0, stride * sizeof(int), &type);
        MPI_Type_commit(&type);
    }
    watch(0, in, inputs), watch(1, out, has_result ? room : 0);
    void *from = in_place ? MPI_IN_PLACE : in;
    if (collective == ALLREDUCE) MPI_Allreduce(from, out, count, type, MPI_SUM, comm);
    else if (collective == REDUCE) MPI_Reduce_c(from, out, count, type, MPI_SUM, root, comm);
    else if (collective == BCAST) MPI_Bcast(out, count, type, root, comm);
    else if (collective == ALLGATHER) MPI_Allgather(from, count, MPI_INT, out, count, type, comm);
    else MPI_Reduce_scatter_block(from, out, count, type, MPI_SUM, comm);
    if (stride > 1) MPI_Type_free(&type);

    for (int i = 0; i < outputs && has_result; i++) {
        int index = collective == REDUCE_SCATTER_BLOCK ? rank * count + i : i % count;
        int right = reduces ? size * (size + 1) / 2 * input(0, index, salt)
                            : input(collective == BCAST ? root : i / count, index, salt);
        CHECK(out[i * stride] == right && (stride == 1 || !out[i * stride + 1]));
    }
    for (int i = 0; i < inputs; i++) CHECK(in[i] == input(rank, i, salt));
    free(in);
    free(out);
}

// About three quarters of the ranks in a drawn order, and the rest in another.
static MPI_Comm drawn_communicator(unsigned seed) {
    MPI_Comm comm;
    seed = seed * 1000 + world_rank;
    rand_r(&seed);
    int colour = rand_r(&seed) % 4 == 0;
    MPI_Comm_split(MPI_COMM_WORLD, colour, rand_r(&seed), &comm);
    return comm;
}

static void make_calls(const char *path) {
    bool (*try)(const char *, const char *, int, int) = dlsym(RTLD_DEFAULT, "mpi_tuner_try");
    ledger = dlsym(RTLD_DEFAULT, "ledger") ?: ledger;
    FILE *file = fopen(path, "r");
    MPI_Comm comms[4] = {MPI_COMM_WORLD};
    for (int i = 1; i < 4; i++) comms[i] = drawn_communicator(i);
    for (int line = 0; fgets(doing, sizeof doing, file); line++) {
        char name[32], modes[5], report[1000];
        int collective, radix, chunk, count, root, flags, comm;
        sscanf(doing, "%d %31s %4s %d %d %d %d %d %d", &collective, name, modes, &radix, &chunk,
               &count, &root, &flags, &comm);
        CHECK(try(name, modes, radix, chunk));
        memset(spied_bytes, 0, world_size * sizeof(long));
        MPI_Comm used = comms[comm < 0 ? 0 : comm];
        if (comm < 0) MPI_Comm_dup(MPI_COMM_WORLD, &used);  // and it is kept
        struct ledger before = *ledger;
        call(collective, count, root, flags, line + 1, used);
        int at = sprintf(report, "%d %d %ld %ld %ld", line, world_rank, ledger->allocations - before.allocations,
                         ledger->held_bytes - before.held_bytes, ledger->touches - before.touches);
        for (int rank = 0; rank < world_size; rank++)
            at += sprintf(report + at, " %ld", spied_bytes[rank]);
        dprintf(1, "%s\n", report);
    }
    for (int i = 1; i < 4; i++) MPI_Comm_free(comms + i);
    fclose(file);
}

static bool is_ours(int count, MPI_Comm comm) {
    long before = bytes_sent();
    call(ALLREDUCE, count, 0, 0, 1, comm);
    return bytes_sent() > before;
}

// The rules are for 2 to all but one of the nodes, and for all of them; up to 4,000 bytes.
static void check_what_is_taken(void) {
    CHECK(is_ours(1000, MPI_COMM_WORLD) && !is_ours(1001, MPI_COMM_WORLD));
    MPI_Comm part, between;
    bool is_first = world_rank == 0;
    MPI_Comm_split(MPI_COMM_WORLD, is_first, -world_rank, &part);
    CHECK(is_ours(7, part) == !is_first);
    MPI_Intercomm_create(part, 0, MPI_COMM_WORLD, is_first ? world_size - 1 : 0, 0, &between);
    long before = bytes_sent();
    int one = 1, others;
    MPI_Allreduce(&one, &others, 1, MPI_INT, MPI_SUM, between);
    CHECK(others == (is_first ? world_size - 1 : 1));
    struct { double value; int rank; } padded = {world_rank, world_rank};
    MPI_Allreduce(MPI_IN_PLACE, &padded, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    CHECK(padded.rank == world_size - 1 && bytes_sent() == before);
    MPI_Comm_free(&between);
    MPI_Comm_free(&part);
}

static void check_wildcards(void) {
    int message, has_arrived;
    MPI_Request request;
    MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    for (int c = 0; c < COLLECTIVES; c++) call(c, 1, c, c % 4, 1, MPI_COMM_WORLD);
    MPI_Test(&request, &has_arrived, MPI_STATUS_IGNORE);
    CHECK(!has_arrived);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void check_bits(void) {
    enum { COUNT = 101 };
    double in[COUNT], first[COUNT], out[COUNT];
    unsigned seed = world_rank;
    for (int i = 0; i < COUNT; i++) in[i] = (rand_r(&seed) - 1e9) / (rand_r(&seed) % 999 + 1.0);
    for (int repeat = 0; repeat < world_size; repeat++) {
        if (world_rank == repeat) nanosleep(&(struct timespec){0, 3000000}, NULL);
        MPI_Allreduce(in, out, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (!repeat) {
            memcpy(first, out, sizeof out);
            PMPI_Bcast(first, COUNT, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        }
        CHECK(!memcmp(first, out, sizeof out));
    }
}

static int handled, handled_class;

static void note_error(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    handled++;
    MPI_Error_class(*code, &handled_class);
}

static bool reached_handler(int code, int class) {
    (void)code;  // MPICH returns success once a program's handler has
    bool once = handled == 1;
    handled = 0;
    return once && handled_class == class;
}

// The world's handler is still the fatal one.
static void check_errors(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    float in = 1, out;
    CHECK(reached_handler(MPI_Allreduce(&in, &out, 1, MPI_FLOAT, MPI_BAND, comm), MPI_ERR_OP));
#ifdef MPICH  // Open MPI lets the buffers of a single element be the same
    CHECK(reached_handler(MPI_Allreduce(&in, &in, 1, MPI_FLOAT, MPI_SUM, comm), MPI_ERR_BUFFER));
#endif
    CHECK(reached_handler(MPI_Bcast(&in, 1, MPI_FLOAT, world_size, comm), MPI_ERR_ROOT));
    int *fails_with = dlsym(RTLD_DEFAULT, "spy_fails_with");
    *fails_with = MPI_ERR_INTERN;
    CHECK(reached_handler(MPI_Allgather(&in, 1, MPI_FLOAT, (float[64]){0}, 1, MPI_FLOAT, comm),
                          MPI_ERR_INTERN));
    *fails_with = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_free(&comm);
    MPI_Errhandler_free(&handler);
}

// More are alive at once than half of MPICH's 2,048, and then their state must be gone.
static void check_many_communicators(void) {
    enum { ALIVE = 1100, ROUNDS = 2 };
    static MPI_Comm comms[ALIVE];
    MPI_Comm pair;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
    size_t heap[ROUNDS];
    for (int round = 0; round < ROUNDS && world_rank < 2; round++) {
        for (int i = 0; i < ALIVE; i++) {
            MPI_Comm_dup(pair, comms + i);
            CHECK(is_ours(2, comms[i]));
        }
        for (int i = 0; i < ALIVE; i++) MPI_Comm_free(comms + i);
        heap[round] = mallinfo2().uordblks;
        CHECK(heap[round] < heap[0] + 100 * ALIVE);
    }
    if (world_rank < 2) MPI_Comm_free(&pair);
}

static void *call_from_thread(void *comm) {
    int salt = MPI_Comm_c2f(*(MPI_Comm *)comm) % 97 + 100;
    PMPI_Bcast(&salt, 1, MPI_INT, 0, *(MPI_Comm *)comm);
    for (int i = 0; i < 20; i++) call(i % COLLECTIVES, 50, i, i % 4, salt, *(MPI_Comm *)comm);
    return NULL;
}

static void check_threads(void) {
    enum { THREADS = 3 };
    MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, comms + i);
    for (int i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, call_from_thread, comms + i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    CHECK(bytes_sent() > 0);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(comms + i);
}

// MPI forbids calls in different orders, but a library's short broadcasts forgive them.
static void check_crossed_calls(void) {
    MPI_Comm comms[2] = {MPI_COMM_WORLD};
    MPI_Comm_split(MPI_COMM_WORLD, 0, world_rank ? world_size - world_rank : 0, comms + 1);
    for (int i = 0; i < 20; i++) {
        int which = (i + !world_rank) % 2;
        call(BCAST, 3, 0, 0, 1 + i / 2 * 2 + which, comms[which]);
    }
    CHECK(!bytes_sent());
    MPI_Comm_free(comms + 1);
}

#define DO(check) snprintf(doing, sizeof doing, #check), check()

int main(int argc, char **argv) {
    bool has_threads = !strcmp(argv[1], "threads");
    int level;
    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    spied_bytes = dlsym(RTLD_DEFAULT, "spied_bytes");
    if (!strcmp(argv[1], "calls")) {
        make_calls(argv[2]);
    } else if (!strcmp(argv[1], "crossed")) {
        DO(check_crossed_calls);
    } else if (has_threads) {
        DO(check_threads);
    } else {
        DO(check_what_is_taken);
        DO(check_wildcards);
        DO(check_bits);
        DO(check_many_communicators);
        DO(check_errors);
    }
    MPI_Finalize();
    return 0;
}
