/* Runs until it is stopped from outside: ranks 0 and 1 in mid-transfer, rank 2 in a receive, others outside
 * MPI. */
#include "check.h"

int main(void) {
    start();
    unsigned char *buffer = new_pattern(MIB, rank);
    MPI_Barrier(WORLD);
    printf("rank %d is process %d\n", rank, getpid());
    fflush(stdout);
    while (rank < 2)
        MPI_Sendrecv_replace(buffer, MIB, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 2) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (;;) pause();
}
