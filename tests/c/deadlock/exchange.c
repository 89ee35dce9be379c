/* Each rank sends to all the others before it receives. The arguments are the bytes and the number of steps. */
#include "check.h"

int main(int argc, char **argv) {
    long bytes = atol(argv[1]);
    unsigned char *out = calloc(bytes, 1), *in = malloc(bytes);
    CHECK(out && in);
    start();
    for (int step = 0; step < atoi(argv[2]); step++) {
        /* Most of a large message stays untouched, which keeps the test quick. */
        long marked = bytes < 64 * KIB ? bytes : 64 * KIB;
        fill_pattern(out + bytes - marked, marked, step * ranks + rank);
        for (int hop = 1; hop < ranks; hop++) MPI_Send(out, bytes, MPI_BYTE, (rank + hop) % ranks, 7 + step, WORLD);
        for (int hop = 1; hop < ranks; hop++) {
            int from = (rank + hop) % ranks;
            MPI_Recv(in, bytes, MPI_BYTE, from, 7 + step, WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(in + bytes - marked, marked, step * ranks + from);
        }
    }
    return finish();
}
