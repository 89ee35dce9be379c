/* Between two ranks, a long broadcast leaves the shared area and travels as a message. */
#include "check.h"

enum { LIMIT = 512 << 10, MOST = 3 * LIMIT };
static unsigned char data[MOST + 1];

static int broadcast(int trial, int sent, int room) {
    int root = trial % 2, arrived = sent < room ? sent : room;
    for (int i = 0; i <= MOST; i++) data[i] = rank == root ? (i + trial) % 251 : 255;
    int code = MPI_Bcast(data, rank == root ? sent : room, MPI_BYTE, root, WORLD);
    for (int i = 0; rank != root && i <= MOST; i++) CHECK_EQ(data[i], i < arrived ? (i + trial) % 251 : 255);
    return code;
}

/* Only the root's size chooses the way, so ranks that disagree get an error and no hang. */
static void on_both_sides_of_the_limit(void) {
    static const int sizes[] = {8, LIMIT, LIMIT + 1, MOST};
    errors_return();
    for (int i = 0; i < 40; i++) MPI_Barrier(WORLD);
    for (int trial = 0; trial < 32; trial++) {
        int sent = sizes[trial / 2 % 4], room = sizes[trial / 8];
        CONTEXT("%d bytes into %d", sent, room);
        CHECK_CLASS(broadcast(trial, sent, room), rank != trial % 2 && sent > room ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    }
}

RUN_CASES(CASE(on_both_sides_of_the_limit))
