/* Cluster random points by k-means. This is the program that docs/applications.md tunes. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS = 1000, DIMENSIONS = 8, CLUSTERS = 16, STEPS = 100 };

static double points[POINTS][DIMENSIONS]; /* this rank's share */
static double centres[CLUSTERS][DIMENSIONS];

static double squared_distance(const double *point, const double *centre) {
    double sum = 0;
    for (int d = 0; d < DIMENSIONS; d++) sum += (point[d] - centre[d]) * (point[d] - centre[d]);
    return sum;
}

static int nearest_centre(const double *point) {
    int best = 0;
    for (int c = 1; c < CLUSTERS; c++)
        if (squared_distance(point, centres[c]) < squared_distance(point, centres[best])) best = c;
    return best;
}

/* Move each centre to the mean of its points, and return the error before the move. */
static double step(void) {
    double sums[CLUSTERS][DIMENSIONS] = {{0}}, error = 0;
    int counts[CLUSTERS] = {0};
    for (int p = 0; p < POINTS; p++) {
        int c = nearest_centre(points[p]);
        error += squared_distance(points[p], centres[c]);
        counts[c]++;
        for (int d = 0; d < DIMENSIONS; d++) sums[c][d] += points[p][d];
    }
    MPI_Allreduce(MPI_IN_PLACE, sums, CLUSTERS * DIMENSIONS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, counts, CLUSTERS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int c = 0; c < CLUSTERS; c++)
        for (int d = 0; d < DIMENSIONS && counts[c]; d++) centres[c][d] = sums[c][d] / counts[c];
    return error;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    srand(rank + 1);
    for (int p = 0; p < POINTS; p++)
        for (int d = 0; d < DIMENSIONS; d++) points[p][d] = rand() / (double)RAND_MAX;

    /* Rank 0's first points are the first centres. */
    memcpy(centres, points, sizeof centres);
    MPI_Bcast(centres, CLUSTERS * DIMENSIONS, MPI_DOUBLE, 0, MPI_COMM_WORLD);

    double error = 0;
    for (int i = 0; i < STEPS; i++) error = step();
    if (!rank) printf("error after %d steps: %.3f\n", STEPS, error);
    MPI_Finalize();
}
