/* Traffic whose counts are known, for crates/suite/tests/report.rs to find in the report. */
#include "check.h"

static const int SIZES[] = {0, 8, 1000, 20000, 100000, MIB};

/* Rank r sends each size r + 1 times to the next rank, and 40 bytes to itself. */
static void ring(void) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    unsigned char *out = new_pattern(MIB, rank), *in = new_blank(MIB);
    for (int i = 0; i < LENGTH(SIZES); i++) {
        MPI_Request sends[rank + 1];
        for (int n = 0; n <= rank; n++) MPI_Isend(out, SIZES[i], MPI_BYTE, next, 0, WORLD, &sends[n]);
        for (int n = 0; n <= previous; n++) MPI_Recv(in, MIB, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Waitall(rank + 1, sends, MPI_STATUSES_IGNORE);
        CHECK_PATTERN(in, SIZES[i], previous);
    }
    MPI_Sendrecv(out, 40, MPI_BYTE, rank, 0, in, 40, MPI_BYTE, rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(out, 40, MPI_BYTE, MPI_PROC_NULL, 0, WORLD);
    free(out), free(in);
}

/* Much traffic, and none of it the program's own sends. */
static void library(void) {
    int value = rank, sum, exposed = 0;
    MPI_Comm half, between;
    MPI_Win window;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &between);
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&sum, 1, MPI_INT, (rank + 1) % ranks, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK_EQ(exposed, ranks * (ranks - 1) / 2);
    MPI_Win_free(&window), MPI_Comm_free(&between), MPI_Comm_free(&half);
}

/* Rank 1 reaches MPI_Finalize with most of 2,000 sends of 4 KiB still queued. */
static void late(void) {
    static char block[4 * KIB];
    MPI_Request send;
    for (int n = 0; n < 2000 && rank == 1; n++) {
        MPI_Isend(block, sizeof block, MPI_BYTE, 0, 0, WORLD, &send);
        MPI_Request_free(&send);
    }
    barrier_outside_mpi();
    for (int n = 0; n < 2000 && rank == 0; n++) MPI_Recv(block, sizeof block, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 1 has 100 unexpected messages of 4 KiB before it receives any. */
static void flood(void) {
    static char block[4 * KIB];
    MPI_Request sends[101];
    for (int n = 0; n <= 100 && rank == 0; n++) MPI_Isend(block, n < 100 ? sizeof block : 0, MPI_BYTE, 1, n, WORLD, &sends[n]);
    if (rank == 0) MPI_Waitall(101, sends, MPI_STATUSES_IGNORE);
    for (int n = 100; n >= 0 && rank == 1; n--) MPI_Recv(block, sizeof block, MPI_BYTE, 0, n, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 1 waits while rank 0 sleeps for half a second. */
static void idle(void) {
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        usleep(500 * 1000);
        MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Sendrecv(NULL, 0, MPI_BYTE, 0, 0, NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* One message of $BYTES. */
static void single(void) {
    int bytes = atoi(getenv("BYTES"));
    unsigned char *buffer = new_blank(bytes);
    if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    free(buffer);
}

RUN_CASES(CASE(ring), CASE(library), CASE(late), CASE(flood), CASE(idle), CASE(single))
