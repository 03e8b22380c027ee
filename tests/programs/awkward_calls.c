// Legal but unusual collective calls, each checked against a result worked out locally.
//
//     awkward_calls SECONDS_PER_STEP [WORD | -WORD]...
//
// A step is named by three words, such as "world reduce strided". It runs if it has every WORD and
// no -WORD. Rank 0 prints each step as it begins, so that a crash or a hang has a name.
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "awkward_data.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

enum { FEW_WORDS = 1025, MIB_WORDS = 262144 };
static const int SIZES_WORDS[] = {0, 1, 2, 5, 16, 67, 250, 1025, 4096, 16385, 65536, MIB_WORDS};

static const struct reduction {
    const char *name;
    int layout;
    enum operation operation;
} REDUCTIONS[] = {
    {"sum", PLAIN, SUM},
    {"user-op", PLAIN, USER_SUM},
    {"non-commutative", PLAIN, COMPOSE},
    {"non-commutative", STRIDED, COMPOSE},
    {"triple", TRIPLE, USER_SUM},
    {"strided", STRIDED, USER_SUM},
    {"shifted-op", SHIFTED, USER_SUM},
    {"interleaved-op", INTERLEAVED, USER_SUM},
    {"wide", WIDE, USER_SUM},
    {"empty", EMPTY, USER_SUM},
};

enum call { ALLREDUCE, REDUCE, IREDUCE, IALLREDUCE, ALLREDUCE_INIT, REDUCE_INIT, CALLS };
static const char *const CALL_NAMES[CALLS] = {"allreduce",  "reduce",         "ireduce",
                                              "iallreduce", "allreduce_init", "reduce_init"};

static char **filters;
static char step[96];
static int seconds_per_step, world_rank, steps, wrong_results;
static unsigned draws;

// The communicator under test.
static const char *comm_name;
static MPI_Comm comm;
static int rank, ranks, max_words;

static bool begin_step(const char *call, const char *variant) {
    for (char **filter = filters; *filter; filter++) {
        bool excludes = **filter == '-';
        const char *word = *filter + excludes;
        bool has = !strcmp(word, comm_name) || !strcmp(word, call) || !strcmp(word, variant);
        if (has == excludes) return false;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    snprintf(step, sizeof step, "%s %s %s", comm_name, call, variant);
    if (world_rank == 0) printf("step: %s\n", step);
    MPI_Barrier(MPI_COMM_WORLD);  // no rank may crash before the step has been named
    alarm(seconds_per_step);
    steps++;
    draws = strlen(step);
    return true;
}

static void report_hang(int signal_number) {
    static const char message[] = "hang\n";
    _exit(write(STDOUT_FILENO, message, sizeof message - 1) < 0 ? signal_number : 1);
}

// Varies roots and forms from call to call, alike on every rank.
static int draw(int choices) {
    draws = draws * 1664525 + 1013904223;
    return (draws >> 16) % choices;
}

static void expect(bool right, int count) {
    if (right) return;
    wrong_results++;
    printf("wrong: %s, count %d, world rank %d\n", step, count, world_rank);
}

static void expect_and_free(unsigned *buffer, const struct layout *layout, int count,
                            enum operation operation, int first, int contributors) {
    unsigned *expected = new_buffer(layout, count, operation, first, contributors);
    expect(!memcmp(buffer, expected, buffer_bytes(layout, count)), count);
    free(expected);
    free(buffer);
}

// The tuned collectives

static void complete(MPI_Request *request) { MPI_Wait(request, MPI_STATUS_IGNORE); }

static void start_and_free(MPI_Request *request, int starts) {
    while (starts--) {
        MPI_Start(request);
        complete(request);
    }
    MPI_Request_free(request);
}

static void check_reduction(enum call call, const struct reduction *reduction, int count) {
    const struct layout *layout = &layouts[reduction->layout];
    int root = draw(2) * draw(ranks);
    bool large_count = draw(3) == 0;
    bool receives = rank == root || !(call == REDUCE || call == IREDUCE || call == REDUCE_INIT);
    bool in_place = draw(2) && receives;
    unsigned *mine = new_buffer(layout, count, SUM, rank, 1);
    unsigned *out = receives ? new_buffer(layout, count, SUM, rank, in_place) : NULL;
    const void *in = in_place ? MPI_IN_PLACE : mine;
    MPI_Datatype type = layout->type;
    MPI_Op op = ops[reduction->operation];
    MPI_Request request = MPI_REQUEST_NULL;

    if (call == ALLREDUCE && large_count) MPI_Allreduce_c(in, out, count, type, op, comm);
    else if (call == ALLREDUCE) MPI_Allreduce(in, out, count, type, op, comm);
    else if (call == REDUCE && large_count) MPI_Reduce_c(in, out, count, type, op, root, comm);
    else if (call == REDUCE) MPI_Reduce(in, out, count, type, op, root, comm);
    else if (call == IREDUCE && large_count)
        MPI_Ireduce_c(in, out, count, type, op, root, comm, &request);
    else if (call == IREDUCE) MPI_Ireduce(in, out, count, type, op, root, comm, &request);
    else if (call == IALLREDUCE) MPI_Iallreduce(in, out, count, type, op, comm, &request);
    else if (call == ALLREDUCE_INIT)
        MPI_Allreduce_init(in, out, count, type, op, comm, MPI_INFO_NULL, &request);
    else MPI_Reduce_init(in, out, count, type, op, root, comm, MPI_INFO_NULL, &request);

    if (call >= ALLREDUCE_INIT) start_and_free(&request, 1);
    else complete(&request);
    if (receives) expect_and_free(out, layout, count, reduction->operation, 0, ranks);
    expect_and_free(mine, layout, count, SUM, rank, 1);
}

static void check_reductions(enum call call, int limit_words) {
    for (const struct reduction *r = REDUCTIONS; r < REDUCTIONS + LENGTH(REDUCTIONS); r++) {
        if (!begin_step(CALL_NAMES[call], r->name)) continue;
        for (int i = 0; i < LENGTH(SIZES_WORDS) && SIZES_WORDS[i] <= limit_words; i++)
            // Off the plain layout, every other large size is enough.
            if (r->layout == PLAIN || SIZES_WORDS[i] <= FEW_WORDS || i % 2)
                check_reduction(call, r, count_for(&layouts[r->layout], SIZES_WORDS[i]));
    }
}

// A built-in operation on a built-in type that has a gap.
static void check_maxloc(int count) {
    struct { double value; int rank; } *in = calloc(2 * count, sizeof *in), *out = in + count;
    for (int i = 0; i < count; i++) {
        in[i].value = rank == i % ranks;
        in[i].rank = rank;
    }
    MPI_Allreduce(in, out, count, MPI_DOUBLE_INT, MPI_MAXLOC, comm);
    MPI_Reduce(rank ? in : MPI_IN_PLACE, in, count, MPI_DOUBLE_INT, MPI_MAXLOC, 0, comm);
    bool right = true;
    for (int i = 0; i < count; i++)
        right &= out[i].value == 1 && out[i].rank == i % ranks && (rank || in[i].rank == i % ranks);
    expect(right, count);
    free(in);
}

static void check_bcast(const struct layout *layout, int count) {
    int root = draw(2) * draw(ranks), form = draw(8);
    unsigned *buffer = new_buffer(layout, count, SUM, root, rank == root);
    MPI_Request request = MPI_REQUEST_NULL;
    if (form == 0) MPI_Bcast_c(buffer, count, layout->type, root, comm);
    else MPI_Bcast(buffer, count, layout->type, root, comm);
    expect_and_free(buffer, layout, count, SUM, root, 1);
    if (form < 6) return;

    buffer = new_buffer(layout, count, SUM, root, rank == root);
    if (form == 6) {
        MPI_Ibcast(buffer, count, layout->type, root, comm, &request);
        complete(&request);
    } else {
        MPI_Bcast_init(buffer, count, layout->type, root, comm, MPI_INFO_NULL, &request);
        start_and_free(&request, 2);
    }
    expect_and_free(buffer, layout, count, SUM, root, 1);
}

static void check_bcasts(void) {
    for (const struct layout *layout = layouts; layout < layouts + LAYOUTS; layout++)
        if (begin_step("bcast", layout->name))
            for (int i = 0; i < LENGTH(SIZES_WORDS) && SIZES_WORDS[i] <= max_words; i++)
                check_bcast(layout, count_for(layout, SIZES_WORDS[i]));

    // Only the type signatures have to match, so counts and layouts may differ between ranks.
    if (begin_step("bcast", "mixed-layouts"))
        for (int i = 0; i < LENGTH(SIZES_WORDS) && SIZES_WORDS[i] <= max_words; i++) {
            const struct layout *layout = &layouts[(rank + i) % (INTERLEAVED + 1)];
            int words = (SIZES_WORDS[i] + 5) / 6 * 6;  // a whole count of each layout
            check_bcast(layout, words / layout->words);
        }
}

// Starting a non-blocking call must not wait for other ranks, and several may be open at once.
static void check_open_ireduces(int count) {
    enum { OPEN = 3 };
    const struct layout *plain = &layouts[PLAIN];
    unsigned *mine = new_buffer(plain, count, SUM, rank, 1), *out[OPEN];
    MPI_Request requests[OPEN];
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < OPEN; i++) {
        out[i] = new_buffer(plain, count, SUM, 0, 0);
        MPI_Ireduce(mine, out[i], count, plain->type, MPI_SUM, i % ranks, comm, &requests[i]);
    }
    if (rank + 1 < ranks) MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, comm);
    check_reduction(REDUCE, REDUCTIONS, count);
    for (int i = 0; i < OPEN; i++) {
        complete(&requests[i]);
        expect_and_free(out[i], plain, count, SUM, 0, rank == i % ranks ? ranks : 0);
    }
    free(mine);
}

static void check_restarted_reduce(int count) {
    const struct layout *plain = &layouts[PLAIN];
    unsigned *mine = new_buffer(plain, count, SUM, rank, 1);
    unsigned *out = new_buffer(plain, count, SUM, 0, 0);
    MPI_Request request;
    MPI_Reduce_init(mine, out, count, plain->type, MPI_SUM, 0, comm, MPI_INFO_NULL, &request);
    start_and_free(&request, 3);
    expect_and_free(out, plain, count, SUM, 0, rank == 0 ? ranks : 0);
    free(mine);
}

// Other collectives, some of which MPICH builds from the tuned ones

static void check_other_collectives(int count) {
    const struct layout *plain = &layouts[PLAIN];
    unsigned *mine = new_buffer(plain, count * ranks, SUM, rank, 1);
    unsigned *sums = new_buffer(plain, count * ranks, SUM, 0, ranks);
    unsigned *out = new_buffer(plain, count * ranks, SUM, 0, 0);
    MPI_Datatype type = plain->type;
    int last = ranks - 1;
    bool right = true;

    MPI_Allgather(mine, count, type, out, count, type, comm);
    for (int i = 0; i < count * ranks; i++) right &= out[i] == contribution(i / count, i % count);
    MPI_Alltoall(mine, count, type, out, count, type, comm);
    for (int i = 0; i < count * ranks; i++)
        right &= out[i] == contribution(i / count, rank * count + i % count);
    MPI_Gather(mine, count, type, out, count, type, last, comm);
    for (int i = 0; rank == last && i < count * ranks; i++)
        right &= out[i] == contribution(i / count, i % count);
    MPI_Scatter(mine, count, type, out, count, type, last, comm);
    for (int i = 0; i < count; i++) right &= out[i] == contribution(last, rank * count + i);
    MPI_Reduce_scatter_block(mine, out, count, type, MPI_SUM, comm);
    expect(right && !memcmp(out, sums + rank * count, count * sizeof *out), count);
    free(out);

    out = new_buffer(plain, count, SUM, 0, 0);
    MPI_Scan(mine, out, count, type, ops[COMPOSE], comm);
    expect_and_free(out, plain, count, COMPOSE, 0, rank + 1);
    free(mine);
    free(sums);
}

// Communicators

static void use_comm(const char *name, MPI_Comm next, int limit_words) {
    comm_name = name;
    comm = next;
    max_words = limit_words;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
}

static void check_at_three_sizes(const char *call, const char *variant, void check(int count)) {
    if (!begin_step(call, variant)) return;
    check(1);
    check(67);
    check(max_words / 16);
}

static void check_intracomm(const char *name, MPI_Comm next, int limit_words) {
    use_comm(name, next, limit_words);
    for (enum call call = 0; call <= IREDUCE; call++) check_reductions(call, max_words);
    check_bcasts();
    check_at_three_sizes("reductions", "maxloc", check_maxloc);
    check_at_three_sizes("ireduce", "left-open", check_open_ireduces);
    check_at_three_sizes("reduce_init", "restarted", check_restarted_reduce);
    check_at_three_sizes("others", "sum", check_other_collectives);
}

static void check_split(const char *name, int colour, int key, int limit_words) {
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, colour, key, &part);
    check_intracomm(name, part, limit_words);
    MPI_Comm_free(&part);
}

static void check_across_groups(const struct reduction *reduction, int count, bool has_root) {
    const struct layout *layout = &layouts[reduction->layout];
    int remote_ranks, root = !has_root ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Comm_remote_size(comm, &remote_ranks);
    MPI_Op op = ops[reduction->operation];
    MPI_Request request;
    unsigned *mine = new_buffer(layout, count, SUM, rank, 1), *out[IREDUCE + 1];
    for (enum call call = 0; call <= IREDUCE; call++)
        out[call] = new_buffer(layout, count, SUM, 0, 0);

    MPI_Allreduce(mine, out[ALLREDUCE], count, layout->type, op, comm);
    MPI_Reduce(mine, out[REDUCE], count, layout->type, op, root, comm);
    MPI_Ireduce(mine, out[IREDUCE], count, layout->type, op, root, comm, &request);
    complete(&request);
    for (enum call call = 0; call <= IREDUCE; call++)
        expect_and_free(out[call], layout, count, reduction->operation, 0,
                        call == ALLREDUCE || root == MPI_ROOT ? remote_ranks : 0);
    MPI_Bcast(mine, count, layout->type, root, comm);
    expect_and_free(mine, layout, count, SUM, has_root ? rank : 0, 1);
}

// Joins the first `lower_ranks` of the world to the rest.
static void check_intercomm(const char *name, int lower_ranks) {
    MPI_Comm group, joined;
    bool is_lower = world_rank < lower_ranks;
    MPI_Comm_split(MPI_COMM_WORLD, is_lower, 0, &group);
    MPI_Intercomm_create(group, 0, MPI_COMM_WORLD, is_lower ? lower_ranks : 0, 0, &joined);
    use_comm(name, joined, FEW_WORDS);
    for (const struct reduction *r = REDUCTIONS; r->layout == PLAIN; r++)
        if (begin_step("across", r->name))
            for (int i = 0; SIZES_WORDS[i] <= max_words; i++)
                check_across_groups(r, SIZES_WORDS[i], is_lower == i % 2);
    MPI_Comm_free(&joined);
    MPI_Comm_free(&group);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);  // whole lines, so that ranks do not mix theirs
    seconds_per_step = atoi(argv[1]);
    filters = argv + 2;
    signal(SIGALRM, report_hang);
    int world_ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_ranks);
    create_types_and_operations();

    check_intracomm("world", MPI_COMM_WORLD, MIB_WORDS);
    for (enum call call = IALLREDUCE; call < CALLS; call++) check_reductions(call, FEW_WORDS);
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    check_intracomm("dup", copy, FEW_WORDS);
    MPI_Comm_free(&copy);
    check_split("reversed", 0, -world_rank, 16385);
    check_split("shuffled", 0, world_rank % 2, FEW_WORDS);  // a node's ranks are not neighbours
    check_split("alternate", world_rank % 2, 0, FEW_WORDS);
    check_split("odd-sized", world_rank < (world_ranks - 2) / 2 * 2 + 1, 0, FEW_WORDS);
    check_intracomm("self", MPI_COMM_SELF, FEW_WORDS);
    if (world_ranks > 1) {
        check_intercomm("inter", world_ranks / 2);
        check_intercomm("inter-to-one", 1);
    }

    if (world_rank == 0) printf("finished: %d steps on %d ranks\n", steps, world_ranks);
    for (int i = PLAIN + 1; i < LAYOUTS; i++) MPI_Type_free(&layouts[i].type);
    MPI_Finalize();
    return wrong_results > 0;
}
