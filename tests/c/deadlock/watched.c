/* Four ranks that each do something else until a file named "go" appears. Rank 3 prints its process id. */
#include "check.h"

static void hold_on(int polling) {
    int found;
    while (access("go", F_OK) != 0) {
        if (polling) MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
        usleep(1000);
    }
}

int main(void) {
    int token = 0;
    start();
    MPI_Barrier(WORLD);
    if (rank == 3) printf("\npid %d\n", getpid()), fflush(stdout);
    if (rank == 0) MPI_Recv(&token, 1, MPI_INT, 1, 17, WORLD, MPI_STATUS_IGNORE);
    hold_on(rank == 2);
    if (rank == 1) MPI_Send(&token, 1, MPI_INT, 0, 17, WORLD);
    return finish();
}
