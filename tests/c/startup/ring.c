/* The smallest real job: a short and a long message go round the ranks. The argument is how many there must
 * be. */
#include "check.h"

static void pass_on(long bytes) {
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    unsigned char *out = new_pattern(bytes, rank), *in = new_blank(bytes);
    MPI_Sendrecv(out, bytes, MPI_BYTE, right, 0, in, bytes, MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, bytes, left);
    free(out);
    free(in);
}

int main(int argc, char **argv) {
    start();
    CHECK_EQ(argc, 2);
    CHECK_EQ(ranks, atoi(argv[1]));
    pass_on(8);
    pass_on(MIB);
    int sum = -1;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(sum, ranks * (ranks - 1) / 2);
    return finish();
}
