// Correct calls whose datatypes some algorithms mishandle. Prints "wrong NAME" for wrong data.
//
//     layouts columns|gaps|pairs|equal-pairs|sizes ...
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 3, MOST_RANKS = 8, LONG_COUNT = 6000 };

static int rank, ranks;

// Element i of rank r is expected at r * rank_step + i * element_step.
static bool gathers(int count, MPI_Datatype type, int rank_step, int element_step) {
    int own[2 * COUNT] = {0}, all[4 * COUNT * MOST_RANKS * MOST_RANKS] = {0};
    for (int i = 0; i < COUNT; i++) own[i] = 100 * rank + i + 1;
    MPI_Type_commit(&type);
    MPI_Allgather(own, COUNT, MPI_INT, all, count, type, MPI_COMM_WORLD);
    for (int r = 0; r < ranks; r++)
        for (int i = 0; i < COUNT; i++)
            if (all[r * rank_step + i * element_step] != 100 * r + i + 1) return false;
    return true;
}

static bool gathers_columns(void) {
    MPI_Datatype column, interleaved;
    MPI_Type_vector(COUNT, 1, ranks, MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &interleaved);
    return gathers(1, interleaved, 1, ranks);
}

static bool gathers_into_gaps(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    return gathers(COUNT, spaced, 2 * COUNT, 2);
}

static bool scatters_pairs(bool by_block) {
    struct {
        double value;
        int rank;
    } all[2 * MOST_RANKS] = {0}, own[2] = {0};
    int counts[MOST_RANKS];
    for (int i = 0; i < 2 * ranks; i++) {
        all[i].value = 10 * i + rank;
        all[i].rank = rank;
        counts[i / 2] = 2;
    }
    if (by_block)
        MPI_Reduce_scatter_block(all, own, 2, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    else
        MPI_Reduce_scatter(all, own, counts, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    return own[1].value == 10 * (2 * rank + 1) + ranks - 1 && own[1].rank == ranks - 1;
}

// The root sends integers, and the others receive them three at a time.
static bool broadcasts_to_larger_types(void) {
    static int data[LONG_COUNT];
    MPI_Datatype triple;
    MPI_Request request;
    MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    for (int i = 0; i < LONG_COUNT; i++) data[i] = rank ? -1 : i;
    MPI_Ibcast(data, rank ? LONG_COUNT / 3 : LONG_COUNT, rank ? triple : MPI_INT, 0, MPI_COMM_WORLD,
               &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < LONG_COUNT; i++)
        if (data[i] != i) return false;
    return true;
}

static bool is_right(const char *name) {
    if (!strcmp(name, "columns")) return gathers_columns();
    if (!strcmp(name, "gaps")) return gathers_into_gaps();
    if (!strcmp(name, "sizes")) return broadcasts_to_larger_types();
    return scatters_pairs(!strcmp(name, "equal-pairs"));
}

int main(int argc, char **argv) {
    alarm(60); // Hydra can overlook a rank that aborts, and the others would wait for it.
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MOST_RANKS) MPI_Abort(MPI_COMM_WORLD, 2);
    bool right = true;
    for (int i = 1; i < argc; i++) {
        if (is_right(argv[i])) continue;
        printf("wrong %s\n", argv[i]);
        right = false;
    }
    MPI_Finalize();
    return !right;
}
