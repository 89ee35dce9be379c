/* Every rank sends BYTES to all the others before it receives, as programs that rely on buffering do. */
#include "check.h"

int main(int argc, char **argv) {
    start();
    CHECK_EQ(argc, 2);
    long bytes = atol(argv[1]);
    unsigned char *buffer = new_blank(bytes);
    for (int to = 0; to < ranks; to++) {
        fill_pattern(buffer, bytes, rank * ranks + to);
        if (to != rank) MPI_Send(buffer, bytes, MPI_BYTE, to, 0, WORLD);
    }
    for (int from = 0; from < ranks; from++) {
        if (from == rank) continue;
        MPI_Recv(buffer, bytes, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, bytes, from * ranks + rank);
    }
    return finish();
}
