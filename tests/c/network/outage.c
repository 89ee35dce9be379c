/* Rank 0 runs a command that cuts the two hosts apart, and later one that joins them again. Nothing is lost.
 *
 *   outage idle|sending|unconnected SECONDS CUT MEND */
#include "check.h"

enum { BYTES = 2 * MIB };

static void exchange(int round) {
    static unsigned char out[BYTES], in[BYTES];
    fill_pattern(out, BYTES, 2 * round + rank);
    MPI_Sendrecv(out, BYTES, MPI_BYTE, 1 - rank, 0, in, BYTES, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, BYTES, 2 * round + 1 - rank);
}

int main(int argc, char **argv) {
    char mend_later[1000];
    start();
    CHECK_EQ(argc, 5);
    int is_sending = !strcmp(argv[1], "sending");
    for (int i = 0; i < 5 && strcmp(argv[1], "unconnected"); i++) exchange(i);
    /* Lets the last acknowledgements through. A rank 1 that is sending starts its next message meanwhile. */
    if (rank == 0) usleep(1000 * 1000);
    snprintf(mend_later, sizeof mend_later, "%s && { sleep %s && %s & }", argv[3], argv[2], argv[4]);
    if (rank == 0) CHECK_EQ(system(mend_later), 0);
    if (!is_sending) barrier_outside_mpi();
    double began = MPI_Wtime();
    /* Long enough for a time-out that ran on after the outage to show. */
    if (!strcmp(argv[1], "idle")) sleep(atoi(argv[2]) + 8);
    for (int i = 5; i < 10; i++) exchange(i);
    CHECK(MPI_Wtime() - began > atoi(argv[2]) / 2);
    return finish();
}
