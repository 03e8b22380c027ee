// Known collective calls for the recorder's tests. Needs four ranks. The argument is its exit status.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 2, LATE_US = 200000, MANY_SIZES = 5000 };

static void *reduce_on(void *comm) {
    for (int i = 0, data[5] = {0}; i < 10; i++)
        MPI_Allreduce(MPI_IN_PLACE, data, 5, MPI_INT, MPI_SUM, *(MPI_Comm *)comm);
    return NULL;
}

static void in_threads(void) {
    MPI_Comm copies[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, reduce_on, &copies[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

// The second communicator gets the handle of the first.
static void on_halves(int rank) {
    int colours[] = {rank / 2, rank % 2}, data[3] = {0};
    for (int i = 0; i < 2; i++) {
        MPI_Comm half, both;
        MPI_Comm_split(MPI_COMM_WORLD, colours[i], 0, &half);
        MPI_Bcast(data, 3, MPI_INT, 0, half);
        if (i) {
            MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - colours[i], 0, &both);
            MPI_Barrier(both);
        }
        MPI_Comm_free(&half);
    }
}

int main(int argc, char **argv) {
    static char bytes[MANY_SIZES];
    int level, rank, all[10] = {0}, counts[] = {1, 2, 3, 4}, offsets[] = {0, 1, 3, 6};
    double sum = 1;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce_c(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    PMPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, counts, offsets, MPI_INT,
                   MPI_COMM_WORLD);
    MPI_Gather(rank ? all : MPI_IN_PLACE, 2, rank ? MPI_INT : MPI_DATATYPE_NULL, all, 2,
               rank ? MPI_DATATYPE_NULL : MPI_INT, 0, MPI_COMM_WORLD);
    on_halves(rank);
    in_threads();
    for (int size = 1; size <= MANY_SIZES; size++)
        MPI_Scan(MPI_IN_PLACE, bytes, size, MPI_BYTE, MPI_BOR, MPI_COMM_SELF);

    MPI_Request request;
    if (rank == 0) usleep(LATE_US);
    MPI_Iallreduce(MPI_IN_PLACE, all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) printf("sum %g\n", sum);
    MPI_Finalize();
    return atoi(argv[1]);
}
