/* Prints the microseconds that 8 bytes take one way between two ranks. It is short enough for a trace to have it all. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 21, ROUND_TRIPS = 2000 };

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    int rank;
    double value = 0, samples[SAMPLES];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = MPI_Wtime();
        for (int trip = 0; trip < ROUND_TRIPS; trip++) {
            if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        }
        samples[sample] = (MPI_Wtime() - start) * 1e6 / (2 * ROUND_TRIPS);
    }
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    if (rank == 0) printf("%f\n", samples[SAMPLES / 2]);
    return MPI_Finalize();
}
