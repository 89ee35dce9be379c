/* The same ping-pong as timing.rs. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 21 };

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(int rank, int size, int trips) {
    char *data = memset(malloc(size), 1, size), *space = memset(malloc(size), 2, size);
    double times[BATCHES];
    MPI_Status status;
    for (int batch = 0; batch < BATCHES; batch++) {
        double began = MPI_Wtime();
        for (int trip = 0; trip < trips; trip++) {
            if (rank == 0) MPI_Send(data, size, MPI_UINT8_T, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(space, size, MPI_UINT8_T, 1 - rank, 0, MPI_COMM_WORLD, &status);
            if (rank == 1) MPI_Send(data, size, MPI_UINT8_T, 0, 0, MPI_COMM_WORLD);
        }
        times[batch] = MPI_Wtime() - began;
    }
    assert(memcmp(data, space, size) == 0);
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == 0) printf("%d %f\n", size, times[BATCHES / 2] * 1e6 / (2 * trips));
    free(data);
    free(space);
}

int main(void) {
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    measure(rank, 8, 5000);
    measure(rank, 1 << 20, 25);
    return MPI_Finalize();
}
