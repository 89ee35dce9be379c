/* Ranks that are silent for several times FERRY_HOST_TIMEOUT, and are not dead. Both hosts share process ids. */
#include <signal.h>

#include "check.h"

static int long_silence(void) { return 3 * atoi(getenv("FERRY_HOST_TIMEOUT")); }

static void computing(void) {
    MPI_Barrier(WORLD);
    if (rank == 1) sleep(long_silence());
}

/* Its helper thread is stopped too, so the connection fills up and stays full. */
static void stopped_in_mid_transfer(void) {
    long bytes = 64 * MIB;
    unsigned char *buffer = rank == 0 ? new_pattern(bytes, 1) : new_blank(bytes);
    int pid = getpid();
    MPI_Request request;
    MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
    if (rank == 1) MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Isend(buffer, bytes, MPI_BYTE, 1, 0, WORLD, &request);
    /* This answer follows the receiver's go-ahead. */
    MPI_Sendrecv_replace(NULL, 0, MPI_BYTE, 1 - rank, 1, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(NULL, 0, MPI_BYTE, 1 - rank, 1, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) {
        CHECK(kill(pid, SIGSTOP) == 0);
        sleep(long_silence());
        CHECK(kill(pid, SIGCONT) == 0);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(buffer, bytes, 1);
}

RUN_CASES(CASE(computing), CASE(stopped_in_mid_transfer))
