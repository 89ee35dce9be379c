/* 100,000 requests at once, met in the opposite order. Their payload is three times the default budget. */
#include "check.h"

enum { COUNT = 100000, BYTES = 2 * KIB, SLICES = 251 };

static MPI_Request requests[COUNT];

static void last_send_first(void) {
    unsigned char *slices = new_pattern(BYTES + SLICES, 0), in[BYTES];
    for (int i = 0; i < COUNT && rank == 0; i++)
        MPI_Isend(slices + i % SLICES, BYTES, MPI_BYTE, 1, i, WORLD, &requests[i]);
    if (rank == 0) MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    for (int i = COUNT - 1; i >= 0 && rank == 1; i--) {
        MPI_Recv(in, BYTES, MPI_BYTE, 0, i, WORLD, MPI_STATUS_IGNORE);
        if (memcmp(in, slices + i % SLICES, BYTES)) FAIL("message %d is wrong", i);
    }
    free(slices);
}

static void last_receive_first(void) {
    static int in[COUNT];
    for (int i = 0; i < COUNT && rank == 1; i++) MPI_Irecv(&in[i], 1, MPI_INT, 0, i, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = COUNT - 1; i >= 0 && rank == 0; i--) MPI_Send(&i, 1, MPI_INT, 1, i, WORLD);
    if (rank == 1) MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COUNT && rank == 1; i++) CHECK_EQ(in[i], i);
}

RUN_CASES(CASE(last_send_first), CASE(last_receive_first))
