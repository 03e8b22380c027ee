// padded pairs|alltoall: datatypes whose extent exceeds their data. Exits 1 on a wrong result.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST = 64 };
static int rank, ranks;

// Each element is largest on another rank. A third is inexact, so every byte of the value counts.
#define CHECK_PAIRS(Value, datatype)                                                      \
    for (int count = 1; count <= MOST; count *= 4) {                                      \
        struct { Value value; int index; } mine[MOST], all[MOST];                         \
        Value largest = (Value)(3001.0L / 3);                                             \
        for (int i = 0; i < count; i++) {                                                 \
            mine[i].value = (i + 1) % ranks == rank ? largest : (Value)(rank / 3.0L);     \
            mine[i].index = rank;                                                         \
        }                                                                                 \
        MPI_Allreduce(mine, all, count, datatype, MPI_MAXLOC, MPI_COMM_WORLD);            \
        for (int i = 0; i < count; i++)                                                   \
            if (all[i].value != largest || all[i].index != (i + 1) % ranks) {             \
                puts("wrong " #datatype);                                                 \
                wrong = 1;                                                                \
            }                                                                             \
    }

static int check_pairs(void) {
    int wrong = 0;
    CHECK_PAIRS(short, MPI_SHORT_INT)
    CHECK_PAIRS(int, MPI_2INT)
    CHECK_PAIRS(long, MPI_LONG_INT)
    CHECK_PAIRS(float, MPI_FLOAT_INT)
    CHECK_PAIRS(double, MPI_DOUBLE_INT)
    CHECK_PAIRS(long double, MPI_LONG_DOUBLE_INT)
    return wrong;
}

// Odd ranks receive into every other integer.
static int check_alltoall(void) {
    int sent[MOST], received[2 * MOST] = {0}, stride = 1 + rank % 2, wrong = 0;
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    for (int i = 0; i < 2 * ranks; i++) sent[i] = 100 * rank + i;
    MPI_Alltoall(sent, 2, MPI_INT, received, 2, spaced, MPI_COMM_WORLD);
    for (int i = 0; i < 2 * ranks; i++)
        wrong |= received[i * stride] != 100 * (i / 2) + 2 * rank + i % 2;
    if (wrong) puts("wrong alltoall");
    MPI_Type_free(&spaced);
    return wrong;
}

int main(int argc, char **argv) {
    alarm(60); // Hydra can overlook a rank that aborts, and the others would wait for it.
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int wrong = strcmp(argv[1], "pairs") ? check_alltoall() : check_pairs();
    MPI_Finalize();
    return wrong;
}
