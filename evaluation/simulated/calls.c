// Makes the calls that a file lists, under SimGrid. For each, it prints the microseconds from a
// common start to the last rank's end, and whether a value was wrong.
//
//     calls FILE PPN NODES_PER_SWITCH SUMMED_BYTES_PER_US
#include <mpi.h>
#include <simgrid/actor.h>
#include <simgrid/engine.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "algorithms/collectives.h"
#include "simulator.h"

enum { SECONDS_BETWEEN_STARTS = 10 };

// One line of the file. An algorithm that is not ours leaves the call to SMPI.
struct line {
    int pattern, count, has_values;
    struct scheme scheme;
};

static struct line line;
static int rank, ranks;

// SMPI would otherwise split the world by node within the first timed call that needs it.
void split_by_node(MPI_Comm comm) __asm__("_ZN7simgrid4smpi4Comm8init_smpEv");

static bool read_line(FILE *file) {
    char algorithm[64], modes[64];
    int radix, chunk_bytes;
    if (fscanf(file, "%d %d %d %63s %63s %d %d", &line.pattern, &line.count, &line.has_values,
               algorithm, modes, &radix, &chunk_bytes) != 7)
        return false;
    line.scheme = scheme_of(algorithm, strcmp(modes, "-") ? modes : "", radix, chunk_bytes);
    return true;
}

static const struct scheme *choose(enum pattern pattern, int64_t bytes, int nodes, int ppn) {
    (void)bytes, (void)nodes, (void)ppn;
    return suits(&line.scheme, pattern) ? &line.scheme : NULL;
}

static int call_ours(const double *in, double *out) {
    struct call call = {.in = in, .out = out, .count = line.count, .in_count = line.count,
                        .type = (handle)MPI_DOUBLE, .in_type = (handle)MPI_DOUBLE,
                        .op = (handle)MPI_SUM, .comm = (handle)MPI_COMM_WORLD,
                        .root_count = line.count, .root_type = (handle)MPI_DOUBLE};
    int error;
    bool has_run = run_own(line.pattern, &call, line.count * sizeof *in, choose, &error);
    return has_run ? error : MPI_ERR_OTHER;
}

static int call_stock(const double *in, double *out) {
    MPI_Comm world = MPI_COMM_WORLD;
    int count = line.count;
    switch (line.pattern) {
    case TO_ALL: return MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, world);
    case TO_ROOT: return MPI_Reduce(in, out, count, MPI_DOUBLE, MPI_SUM, 0, world);
    case FROM_ROOT: return MPI_Bcast(out, count, MPI_DOUBLE, 0, world);
    case GATHER_BLOCKS: return MPI_Allgather(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, world);
    case SCATTER_BLOCKS: return MPI_Reduce_scatter_block(in, out, count, MPI_DOUBLE, MPI_SUM, world);
    case GATHER_TO_ROOT: return MPI_Gather(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, 0, world);
    case SCATTER_FROM_ROOT: return MPI_Scatter(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, 0, world);
    }
    return MPI_ERR_OTHER;
}

// Returns a rank's input. Sums of these are exact, and show a missing or misplaced share.
static double value(int of_rank, int index) { return (1. + of_rank * of_rank) * (1 + index); }

static bool has_right_values(const double *out) {
    enum pattern pattern = line.pattern;
    if (rank && (pattern == TO_ROOT || pattern == GATHER_TO_ROOT)) return true;
    bool gathers = pattern == GATHER_BLOCKS || pattern == GATHER_TO_ROOT;
    int count = line.count, first = has_blocks(pattern) ? rank * count : 0;
    double weight = 0;
    for (int each = 0; each < (reduces(pattern) ? ranks : 1); each++) weight += value(each, 0);
    for (int i = 0; i < count * (gathers ? ranks : 1); i++)
        if (out[i] != (gathers ? value(i / count, i % count) : weight * value(0, first + i)))
            return false;
    return true;
}

static void time_call(double start) {
    int count = line.count * (has_blocks(line.pattern) ? ranks : 1);
    if (simgrid_get_clock() > start) abort();
    sg_actor_sleep_for(start - simgrid_get_clock());
    double *in = malloc(count * sizeof *in), *out = malloc(count * sizeof *out);
    for (int i = 0; line.has_values && i < count; i++) {
        in[i] = value(rank, i);
        out[i] = line.pattern == FROM_ROOT && !rank ? in[i] : -1;
    }
    simulator.skips_payloads = !line.has_values;
    int error = line.scheme.algorithm ? call_ours(in, out) : call_stock(in, out);
    if (error || (line.has_values && !has_right_values(out))) simulator.is_wrong = true;
    free(in);
    free(out);
    if (++simulator.finished_ranks < ranks) return;
    printf("call %.4f %d\n", (simgrid_get_clock() - start) * 1e6, simulator.is_wrong);
    fflush(stdout);
    simulator.finished_ranks = simulator.is_wrong = simulator.skips_payloads = 0;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int ppn = atoi(argv[2]), per_switch = atoi(argv[3]);
    simulator.seconds_per_summed_byte = 1e-6 / atof(argv[4]);
    if (!rank) queue_messages();

    struct place *places = calloc(ranks, sizeof *places);
    for (int i = 0; i < ranks; i++)
        places[i] = (struct place){.network_switch = i / ppn / per_switch, .node = i / ppn * ppn};
    start_own(places, false);

    // All ranks are in one process, which may not open so many files at once.
    long position = 0;
    for (int number = 1;; number++) {
        FILE *file = fopen(argv[1], "r");
        fseek(file, position, SEEK_SET);
        bool has_line = read_line(file);
        position = ftell(file);
        fclose(file);
        if (!has_line) break;
        if (number == 1 && !line.scheme.algorithm) split_by_node(MPI_COMM_WORLD);
        time_call(number * SECONDS_BETWEEN_STARTS);
    }
    stop_own();
    return MPI_Finalize();
}
