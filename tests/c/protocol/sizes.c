/* Every size around each limit, and every small one: expected and unexpected, standard and synchronous. */
#include "boundaries.h"

enum { SMALL = 300 };

static unsigned char *slices, *space;

static void transfer(long bytes, int expected, int synchronous) {
    static int serial;
    CONTEXT("%ld bytes, expected %d, synchronous %d", bytes, expected, synchronous);
    unsigned char *out = slices + ++serial % SLICES, *in = space + GUARD_BYTES + serial % 7;
    MPI_Request request;
    MPI_Status status;
    if (rank == 1) memset(in - GUARD_BYTES, BLANK, bytes + 2 * GUARD_BYTES);
    if (expected == (rank == 0)) meet();
    if (rank == 0) (synchronous ? MPI_Issend : MPI_Isend)(out, bytes, MPI_BYTE, 1, 0, WORLD, &request);
    else MPI_Irecv(in, bytes + serial % 3, MPI_BYTE, 0, 0, WORLD, &request);
    if (expected != (rank == 0)) meet();
    MPI_Wait(&request, &status);
    if (rank == 0) return;
    CHECK_EQ(count_of(&status, MPI_BYTE), bytes);
    CHECK_COPY(in, out, bytes);
    CHECK_BLANK(in - GUARD_BYTES, GUARD_BYTES);
    CHECK_BLANK(in + bytes, GUARD_BYTES);
}

int main(int argc, char **argv) {
    start();
    struct sizes sizes = boundaries(argc, argv);
    slices = new_slices(&sizes), space = new_blank(sizes.largest + 2 * GUARD_BYTES);
    for (int bytes = 0; bytes < SMALL; bytes += SMALL / fewer(SMALL)) transfer(bytes, 0, 0), transfer(bytes, 1, 0);
    for (int i = 0; i < sizes.count; i++)
        for (int variant = 0; variant < 4; variant++) transfer(sizes.each[i], variant % 2, variant / 2);
    return finish();
}
