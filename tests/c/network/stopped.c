/* Rank 0 sends a stopped rank more than the network can hold, and must still be able to talk to a third. */
#include <signal.h>

#include "check.h"

static void beside_a_stopped_peer(void) {
    long huge = 64 * MIB;
    unsigned char *buffer = rank == 0 ? new_pattern(huge, 1) : new_blank(huge);
    int process = getpid();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Bcast(&process, 1, MPI_INT, 1, WORLD);
    if (rank == 1) MPI_Irecv(buffer, huge, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Isend(buffer, huge, MPI_BYTE, 1, 0, WORLD, &request);
    /* The second answer follows the receiver's go-ahead. */
    for (int i = 0; i < 2 && rank < 2; i++)
        MPI_Sendrecv_replace(NULL, 0, MPI_BYTE, 1 - rank, 1, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) CHECK(kill(process, SIGSTOP) == 0);
    for (int i = 0; i < 2000 && rank == 0; i++) MPI_Test(&request, &(int){0}, MPI_STATUS_IGNORE);
    for (long bytes = KIB; bytes <= MIB; bytes *= 4) {
        if (rank == 0) MPI_Ssend(buffer, bytes, MPI_BYTE, 2, 0, WORLD);
        if (rank == 2) MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 2) CHECK_PATTERN(buffer, bytes, 1);
    }
    if (rank == 0) CHECK(kill(process, SIGCONT) == 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1) CHECK_PATTERN(buffer, huge, 1);
}

RUN_CASES(CASE(beside_a_stopped_peer))
