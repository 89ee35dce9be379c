/* A receive that is too short fails, writes nothing past its end, and does no harm to the next message. */
#include "boundaries.h"

static unsigned char *slices, *in;

static void overflow(long bytes, long room, int expected) {
    CONTEXT("%ld bytes into %ld, expected %d", bytes, room, expected);
    MPI_Request request;
    MPI_Status status;
    if (rank == 1) memset(in, BLANK, bytes + GUARD_BYTES);
    if (expected == (rank == 0)) meet();
    if (rank == 0) MPI_Isend(slices, bytes, MPI_BYTE, 1, 5, WORLD, &request);
    else if (expected) MPI_Irecv(in, room, MPI_BYTE, 0, 5, WORLD, &request);
    if (expected != (rank == 0)) meet();
    if (rank == 0) {
        CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
        CHECK_EQ(MPI_Send(slices + 1, bytes, MPI_BYTE, 1, 5, WORLD), MPI_SUCCESS);
        return;
    }
    CHECK_CLASS(expected ? MPI_Wait(&request, &status) : MPI_Recv(in, room, MPI_BYTE, 0, 5, WORLD, &status),
                MPI_ERR_TRUNCATE);
    CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 5);
    CHECK_BLANK(in + room, bytes - room + GUARD_BYTES);
    CHECK_EQ(MPI_Recv(in, bytes, MPI_BYTE, 0, 5, WORLD, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_COPY(in, slices + 1, bytes);
}

static void overflow_with_gaps(long bytes) {
    CONTEXT("%ld bytes into every other byte", bytes);
    if (rank == 0) return (void)MPI_Send(slices, bytes, MPI_BYTE, 1, 6, WORLD);
    MPI_Datatype evens;
    MPI_Type_vector(bytes / 4, 1, 2, MPI_BYTE, &evens);
    MPI_Type_commit(&evens);
    memset(in, BLANK, bytes);
    CHECK_CLASS(MPI_Recv(in, 1, evens, 0, 6, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    for (long i = 1; i < bytes; i += 2) CHECK_EQ(in[i], BLANK);
    CHECK_BLANK(in + bytes / 2, bytes / 2);
    MPI_Type_free(&evens);
}

int main(int argc, char **argv) {
    start();
    errors_return();
    struct sizes sizes = boundaries(argc, argv);
    slices = new_slices(&sizes), in = new_blank(sizes.largest);
    for (int i = 0; i < sizes.count; i++) {
        long bytes = sizes.each[i], rooms[] = {0, bytes / 2, bytes - 1};
        if (bytes == 0) continue;
        for (int expected = 0; expected < 2; expected++)
            for (int j = 0; j < LENGTH(rooms); j++) overflow(bytes, rooms[j], expected);
        overflow_with_gaps(bytes);
    }
    return finish();
}
