/* Two ranks talk, rank 0 runs a command that cuts them off, and they go on for ever.
 *
 *   cut waiting|sending COMMAND */
#include "check.h"

static void exchange(long bytes) {
    static unsigned char out[4 * MIB], in[4 * MIB];
    MPI_Sendrecv(out, bytes, MPI_BYTE, 1 - rank, 0, in, bytes, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    start();
    CHECK_EQ(argc, 3);
    for (int i = 0; i < 20; i++) exchange(4 * MIB);
    /* Lets the last acknowledgements through, so that a waiting connection really is idle. */
    usleep(300 * 1000);
    if (rank == 0) CHECK_EQ(system(argv[2]), 0);
    while (!strcmp(argv[1], "sending")) exchange(4 * MIB);
    MPI_Recv(NULL, 0, MPI_BYTE, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
    FAIL("a message came that no one sent");
}
