// The plain benchmark loop, with none of the tuner's code or method: a barrier, then one timed call.
//
//     mpiexec ./hot_loop bcast|reduce|allreduce BYTES...
//
// Prints one line per size: the median, in microseconds, of each call's time on its slowest rank.
// A barrier is a fair start only among a few ranks of one machine; see time_collectives.c for more.
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_CALLS = 1000, FEWEST_CALLS = 40, BYTES_PER_SIZE = 16 << 20 };
enum { PAGE = 4096, CACHE_LINE = 64 };

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median_us(char collective, int bytes) {
    static double own_us[MOST_CALLS], slowest_us[MOST_CALLS];
    int calls = BYTES_PER_SIZE / bytes, count = bytes / sizeof(double);
    calls = calls > MOST_CALLS ? MOST_CALLS : calls < FEWEST_CALLS ? FEWEST_CALLS : calls;
    // The library's own buffers follow these, each launch at another place in a page. Right behind
    // a page's start, AMD's processors take twice as long to copy into them.
    size_t room = bytes + (size_t)CACHE_LINE * (getpid() * 37L % (PAGE / CACHE_LINE));
    void *input = NULL, *output = NULL;
    if (posix_memalign(&input, PAGE, room) || posix_memalign(&output, PAGE, room))
        MPI_Abort(MPI_COMM_WORLD, 2);
    memset(input, 1, bytes);
    memset(output, 1, bytes);
    for (int call = -calls / 4; call < calls; call++) {  // those below zero warm up
        MPI_Barrier(MPI_COMM_WORLD);
        double began_us = now_us();
        if (collective == 'b')
            MPI_Bcast(output, count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        else if (collective == 'r')
            MPI_Reduce(input, output, count, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
        else
            MPI_Allreduce(input, output, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        own_us[call < 0 ? 0 : call] = now_us() - began_us;
    }
    MPI_Allreduce(own_us, slowest_us, calls, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(slowest_us, calls, sizeof *slowest_us, compare_doubles);
    free(input);
    free(output);
    // The middle fifth's mean, since a clock may tick only every 10 ns.
    double sum_us = 0;
    for (int call = 0; call < calls / 5; call++) sum_us += slowest_us[2 * calls / 5 + call];
    return sum_us / (calls / 5);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 2; i < argc; i++) {
        double time_us = median_us(argv[1][0], atoi(argv[i]));
        if (rank == 0) printf("%.4f\n", time_us);
    }
    MPI_Finalize();
    return 0;
}
