/* Work that goes on behind the program's back: buffered sends, joined requests and freed ones. */
#include "check.h"

#define LARGE large_size(2 * MIB)

static void a_buffer_for_one_message_is_free_once_it_is_received(void) {
    unsigned char *data = new_pattern(LARGE, 1), *space = malloc(LARGE + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(space, LARGE + MPI_BSEND_OVERHEAD);
    for (int round = 0; round < fewer(30); round++) {
        if (rank == 0) MPI_Bsend(data, LARGE, MPI_BYTE, 1, 0, WORLD), usleep(100 * round);
        else MPI_Recv(data, LARGE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(NULL, 0, MPI_BYTE, 1 - rank, 1, NULL, 0, MPI_BYTE, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK_PATTERN(data, LARGE, 1);
    MPI_Buffer_detach(&space, &(int){0});
    free(data), free(space);
}

static void a_flush_ignores_later_messages(void) {
    unsigned char *data = rank == 0 ? new_pattern(LARGE, 2) : new_blank(LARGE);
    MPI_Request flush;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    if (rank == 0) {
        MPI_Bsend(data, LARGE, MPI_BYTE, 1, 0, WORLD);
        MPI_Buffer_iflush(&flush);
        MPI_Bsend(data, LARGE, MPI_BYTE, 1, 2, WORLD);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Wait(&flush, MPI_STATUS_IGNORE), MPI_Send(NULL, 0, MPI_BYTE, 1, 1, WORLD);
    for (int tag = 0; rank == 1 && tag < 3; tag++) MPI_Recv(data, LARGE, MPI_BYTE, 0, tag, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(data, LARGE, 2);
    MPI_Buffer_detach(&(void *){NULL}, &(int){0});
    free(data);
}

static void an_exchange_can_be_cancelled(void) {
    int got, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Isendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, &got, 1, MPI_INT, 1 - rank, 7, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

static void a_send_to_oneself_is_cancelled_at_once(void) {
    int ended, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Issend(&rank, 1, MPI_INT, rank, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Test(&request, &ended, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(ended && cancelled);
}

static void waitany_gives_receives_in_the_order_in_which_they_ended(void) {
    MPI_Request requests[3];
    for (int tag = 0; tag < 3; tag++) MPI_Irecv(NULL, 0, MPI_INT, 1 - rank, tag, WORLD, &requests[tag]);
    for (int tag = 2; tag >= 0; tag--) MPI_Ssend(NULL, 0, MPI_INT, 1 - rank, tag, WORLD);
    MPI_Barrier(WORLD);
    for (int tag = 2, index; tag >= 0; tag--) {
        MPI_Waitany(3, requests, &index, MPI_STATUS_IGNORE);
        CHECK_EQ(index, tag);
    }
}

/* Rank 0's receives all find their message at the first look, and it never tests the reduction. */
static void a_collective_advances_between_receives_that_never_wait(void) {
    unsigned char *data = new_pattern(LARGE, 3);
    int done = 0;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, data, LARGE, MPI_UNSIGNED_CHAR, MPI_MAX, WORLD, &request);
    while (!done) {
        if (rank == 1) MPI_Test(&request, &done, MPI_STATUS_IGNORE), MPI_Send(&done, 1, MPI_INT, 0, 0, WORLD);
        barrier_outside_mpi();
        if (rank == 0) MPI_Recv(&done, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE), MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        else MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(data, LARGE, 3);
    free(data);
}

int main(void) {
    static const struct check_case cases[] = {
        CASE(a_buffer_for_one_message_is_free_once_it_is_received), CASE(a_flush_ignores_later_messages),
        CASE(an_exchange_can_be_cancelled), CASE(a_send_to_oneself_is_cancelled_at_once),
        CASE(waitany_gives_receives_in_the_order_in_which_they_ended),
        CASE(a_collective_advances_between_receives_that_never_wait)};
    start();
    run_cases(cases, LENGTH(cases), NULL, 0);

    /* Finalising completes a transfer whose requests were both freed. */
    unsigned char *data = rank == 0 ? new_pattern(8 * LARGE, 4) : new_blank(8 * LARGE);
    MPI_Request request;
    if (rank == 0) MPI_Isend(data, 8 * LARGE, MPI_BYTE, 1, 0, WORLD, &request);
    else MPI_Irecv(data, 8 * LARGE, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Request_free(&request);
    finish();
    CHECK_PATTERN(data, 8 * LARGE, 4);
}
