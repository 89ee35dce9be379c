/* What finishes while the other rank is outside MPI. Where it does not, the job hangs in the barrier. */
#include "boundaries.h"

static void send_to_a_sleeper(long bytes) {
    unsigned char *buffer = rank == 0 ? new_pattern(bytes, 1) : new_blank(bytes);
    barrier_outside_mpi();
    if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, WORLD), memset(buffer, 0, bytes);
    barrier_outside_mpi();
    if (rank == 1) {
        MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, bytes, 1);
    }
    free(buffer);
}

static void eager_send(void) { send_to_a_sleeper(eager_limit()); }
static void segmented_send(void) { send_to_a_sleeper(segment_limit()); }

static void transfer_with_a_sleeper(int sleeper) {
    long bytes = 4L * large_size(2 * MIB);
    unsigned char *buffer = rank == 0 ? new_pattern(bytes, 2) : new_blank(bytes);
    MPI_Request request;
    if (rank != sleeper) barrier_outside_mpi();
    if (rank == 0) MPI_Isend(buffer, bytes, MPI_BYTE, 1, 0, WORLD, &request);
    else MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, &request);
    if (rank == sleeper) barrier_outside_mpi(), barrier_outside_mpi();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank != sleeper) barrier_outside_mpi();
    CHECK_PATTERN(buffer, bytes, 2);
    free(buffer);
}

static void sleeping_sender(void) { transfer_with_a_sleeper(0); }
static void sleeping_receiver(void) { transfer_with_a_sleeper(1); }

/* More sends than a link has room for wait in the sender, which then stops calling MPI. */
static void sleeping_sender_with_a_backlog(void) {
    const int COUNT = fewer(3000), BYTES = 2 * KIB;
    MPI_Request requests[COUNT];
    unsigned char *buffer = new_pattern(BYTES, 3);
    for (int i = 0; i < COUNT && rank == 0; i++)
        MPI_Isend(buffer, BYTES, MPI_BYTE, 1, i, WORLD, &requests[i]);
    barrier_outside_mpi();
    for (int i = 0; i < COUNT && rank == 1; i++) {
        memset(buffer, BLANK, BYTES);
        MPI_Recv(buffer, BYTES, MPI_BYTE, 0, i, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, BYTES, 3);
    }
    barrier_outside_mpi();
    if (rank == 0) MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    free(buffer);
}

RUN_CASES(CASE(eager_send), CASE(segmented_send), CASE(sleeping_sender), CASE(sleeping_receiver),
          CASE(sleeping_sender_with_a_backlog))
