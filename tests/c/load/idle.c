/* While rank 0 sleeps, each of up to four others waits in a different call, and must leave its core idle. */
#include <time.h>

#include "check.h"

enum { SECONDS = 3, IN_RECV = 1, IN_WAIT, IN_SSEND, IN_BARRIER };

static double cpu_seconds(void) {
    struct timespec time;
    CHECK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time) == 0);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void wait_for_rank_0(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == IN_RECV) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == IN_WAIT) MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, &request);
    if (rank == IN_SSEND) MPI_Ssend(NULL, 0, MPI_BYTE, 0, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void release_the_others(void) {
    for (int to = IN_RECV; to <= IN_WAIT && to < ranks; to++) MPI_Send(NULL, 0, MPI_BYTE, to, 0, WORLD);
    if (IN_SSEND < ranks) MPI_Recv(NULL, 0, MPI_BYTE, IN_SSEND, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(void) {
    start();
    MPI_Barrier(WORLD);
    double before = cpu_seconds();
    if (rank == 0) sleep(SECONDS), release_the_others();
    else wait_for_rank_0();
    MPI_Barrier(WORLD);
    double share = (cpu_seconds() - before) / SECONDS;
    if (share >= 0.03) FAIL("waiting took %.1f%% of a core", 100 * share);
    return finish();
}
