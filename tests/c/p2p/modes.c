/* The four send modes, blocking and not. */
#include "pair.h"

static void standard(void) {
    FOR_EACH_SIZE(bytes) {
        if (rank == SENDER) send_pattern(bytes, 1);
        else receive_pattern(bytes, 1);
    }
}

static void buffer_is_free_after_send(void) {
    FOR_EACH_SIZE(bytes) {
        unsigned char *out = new_blank(bytes);
        for (int tag = 0; tag < fewer(20); tag++) {
            if (rank == RECEIVER) {
                receive_pattern(bytes, tag);
                continue;
            }
            fill_pattern(out, bytes, tag);
            MPI_Send(out, bytes, MPI_BYTE, RECEIVER, tag, WORLD);
            memset(out, 0, bytes);
        }
        free(out);
    }
}

static void issend_waits_for_the_receive(void) {
    FOR_EACH_SIZE(bytes) {
        if (rank == RECEIVER) {
            MPI_Probe(SENDER, 2, WORLD, MPI_STATUS_IGNORE);
            round_trip();
            round_trip();
            receive_pattern(bytes, 2);
            continue;
        }
        unsigned char *out = new_pattern(bytes, 2);
        MPI_Request request;
        MPI_Issend(out, bytes, MPI_BYTE, RECEIVER, 2, WORLD, &request);
        round_trip();
        CHECK(!is_complete(request));
        round_trip();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(out);
    }
}

static void ssend_waits_for_the_receive(void) {
    FOR_EACH_SIZE(bytes) {
        if (rank == SENDER) {
            unsigned char *out = new_pattern(bytes, 3);
            MPI_Ssend(out, bytes, MPI_BYTE, RECEIVER, 3, WORLD);
            CHECK(unlink("receiving") == 0);
            free(out);
        } else {
            MPI_Probe(SENDER, 3, WORLD, MPI_STATUS_IGNORE);
            usleep(5000);
            CHECK(close(creat("receiving", 0600)) == 0);
            receive_pattern(bytes, 3);
        }
    }
}

static void ready(void) {
    FOR_EACH_SIZE(bytes) for (int blocking = 0; blocking < 2; blocking++) {
        unsigned char *buffer = rank == SENDER ? new_pattern(bytes, 4) : new_blank(bytes);
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == RECEIVER) MPI_Irecv(buffer, bytes, MPI_BYTE, SENDER, 4, WORLD, &request);
        round_trip();
        if (rank == SENDER && blocking) MPI_Rsend(buffer, bytes, MPI_BYTE, RECEIVER, 4, WORLD);
        if (rank == SENDER && !blocking) MPI_Irsend(buffer, bytes, MPI_BYTE, RECEIVER, 4, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, bytes, 4);
        free(buffer);
    }
}

/* Detaching waits until the messages have left, so the space may be overwritten. */
static void detach(void *space, int room) {
    void *returned = NULL;
    int returned_room = -1;
    MPI_Buffer_detach(&returned, &returned_room);
    CHECK(returned == space);
    CHECK_EQ(returned_room, room);
    memset(space, 0, room);
}

static void buffered_needs_no_receiver(void) {
    FOR_EACH_SIZE(bytes) {
        if (rank == RECEIVER) {
            barrier_outside_mpi();
            receive_pattern(bytes, 6);
            receive_pattern(bytes, 5);
            continue;
        }
        int room = 2 * (bytes + MPI_BSEND_OVERHEAD);
        unsigned char *space = new_blank(room), *out = new_pattern(bytes, 5);
        MPI_Buffer_attach(space, room);
        MPI_Bsend(out, bytes, MPI_BYTE, RECEIVER, 5, WORLD);
        fill_pattern(out, bytes, 6);
        MPI_Request request;
        MPI_Ibsend(out, bytes, MPI_BYTE, RECEIVER, 6, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        memset(out, 0, bytes);
        barrier_outside_mpi();
        detach(space, room);
        CHECK_BLANK(space + room, GUARD_BYTES);
        free(space);
        free(out);
    }
}

static void buffer_space_is_used_again(void) {
    int room = 2 * (LARGEST + MPI_BSEND_OVERHEAD);
    unsigned char *space = new_blank(room), *out = new_pattern(LARGEST, 7);
    MPI_Buffer_attach(space, room);
    for (int round = 0; round < 8; round++) {
        if (rank == SENDER) MPI_Bsend(out, LARGEST, MPI_BYTE, RECEIVER, 7, WORLD);
        else receive_pattern(LARGEST, 7);
        round_trip();
    }
    detach(space, room);
    free(space);
    free(out);
}

static void buffered_without_room_is_refused(void) {
    static char space[1000 + MPI_BSEND_OVERHEAD];
    unsigned char *out = new_blank(LARGEST);
    errors_return();
    CHECK_CLASS(MPI_Bsend(out, LARGEST, MPI_BYTE, 1 - rank, 8, WORLD), MPI_ERR_BUFFER);
    MPI_Buffer_attach(space, sizeof space);
    CHECK_CLASS(MPI_Bsend(out, LARGEST, MPI_BYTE, 1 - rank, 8, WORLD), MPI_ERR_BUFFER);
    detach(space, sizeof space);
    free(out);
    round_trip();
    int found = -1;
    MPI_Iprobe(1 - rank, 8, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
}

static void modes_do_not_overtake_each_other(void) {
    static char space[2 * (sizeof(int) + MPI_BSEND_OVERHEAD)];
    __typeof__(MPI_Isend) *modes[] = {MPI_Issend, MPI_Ibsend, MPI_Isend};
    int values[] = {0, 1, 2, 3, 4, 5};
    MPI_Request requests[LENGTH(values)];
    MPI_Buffer_attach(space, sizeof space);
    for (int i = 0; i < LENGTH(values) && rank == SENDER; i++)
        modes[i % 3](&values[i], 1, MPI_INT, RECEIVER, 9, WORLD, &requests[i]);
    round_trip();
    if (rank == SENDER) MPI_Waitall(LENGTH(values), requests, MPI_STATUSES_IGNORE);
    for (int i = 0, got; i < LENGTH(values) && rank == RECEIVER; i++) {
        MPI_Recv(&got, 1, MPI_INT, SENDER, 9, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(got, i);
    }
    detach(space, sizeof space);
}

RUN_CASES(CASE(standard), CASE(buffer_is_free_after_send), CASE(issend_waits_for_the_receive),
          CASE(ssend_waits_for_the_receive), CASE(ready), CASE(buffered_needs_no_receiver),
          CASE(buffer_space_is_used_again), CASE(buffered_without_room_is_refused),
          CASE(modes_do_not_overtake_each_other))
