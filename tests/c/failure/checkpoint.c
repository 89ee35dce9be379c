/* Waits for SIGTERM, and then still has time to call MPI and end cleanly. */
#include "check.h"
#include <signal.h>

int main(void) {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    start();
    sigprocmask(SIG_BLOCK, &term, NULL);
    MPI_Barrier(WORLD);
    if (rank == 0) puts("ready"), fflush(stdout);
    CHECK_EQ(sigwaitinfo(&term, NULL), SIGTERM);
    usleep(100000 * rank);
    int one = 1, saved = 0;
    MPI_Reduce(&one, &saved, 1, MPI_INT, MPI_SUM, 0, WORLD);
    if (rank == 0) printf("%d ranks saved their state\n", saved);
    return finish();
}
