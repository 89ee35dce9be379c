/* Persistent requests. */
#include "pair.h"

static void each_start_sends_the_buffer_as_it_then_is(void) {
    __typeof__(MPI_Send_init) *modes[] = {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
    int room = 2 * (LARGEST + MPI_BSEND_OVERHEAD);
    void *space = new_blank(room);
    MPI_Buffer_attach(space, room);
    FOR_EACH_SIZE(bytes) for (int mode = 0; mode < LENGTH(modes); mode++) {
        unsigned char *buffer = new_blank(bytes);
        MPI_Request request;
        if (rank == SENDER) modes[mode](buffer, bytes, MPI_BYTE, RECEIVER, mode, WORLD, &request);
        else MPI_Recv_init(buffer, bytes, MPI_BYTE, SENDER, mode, WORLD, &request);
        for (int round = 0; round < 3; round++) {
            if (rank == RECEIVER) MPI_Start(&request);
            round_trip();
            if (rank == SENDER) fill_pattern(buffer, bytes, round), MPI_Start(&request);
            MPI_Status status;
            MPI_Wait(&request, &status);
            CHECK(request != MPI_REQUEST_NULL);
            CHECK_PATTERN(buffer, bytes, round);
            if (rank == RECEIVER) CHECK_STATUS(status, SENDER, mode, bytes);
        }
        MPI_Request_free(&request);
        CHECK(request == MPI_REQUEST_NULL);
        free(buffer);
    }
    MPI_Buffer_detach(&space, &room);
    free(space);
}

static void an_inactive_request_counts_as_null(void) {
    int value, flag = 0, slot = 0, done = 0;
    MPI_Request request;
    MPI_Status status = {0};
    MPI_Recv_init(&value, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK_EMPTY_STATUS(status);
    MPI_Test(&request, &flag, &status);
    CHECK(flag && is_complete(request));
    MPI_Waitany(1, &request, &slot, &status);
    CHECK_EQ(slot, MPI_UNDEFINED);
    MPI_Waitsome(1, &request, &done, &slot, &status);
    CHECK_EQ(done, MPI_UNDEFINED);
    MPI_Waitall(1, &request, &status);
    CHECK(request != MPI_REQUEST_NULL);
    MPI_Request_free(&request);
}

static void startall_exchanges(void) {
    int out, in;
    MPI_Request requests[2];
    MPI_Recv_init(&in, 1, MPI_INT, 1 - rank, 0, WORLD, &requests[0]);
    MPI_Send_init(&out, 1, MPI_INT, 1 - rank, 0, WORLD, &requests[1]);
    for (int round = 0; round < fewer(100); round++) {
        out = 2 * round + rank;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(in, 2 * round + 1 - rank);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void wildcards_stay_wild(void) {
    unsigned char in[10];
    MPI_Request request;
    MPI_Recv_init(in, sizeof in, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    for (int tag = 1; tag <= 10; tag++) {
        if (rank == SENDER) {
            send_pattern(tag, tag);
            continue;
        }
        MPI_Status status;
        MPI_Start(&request);
        MPI_Wait(&request, &status);
        CHECK_STATUS(status, SENDER, tag, tag);
        CHECK_PATTERN(in, tag, tag);
    }
    MPI_Request_free(&request);
}

static void outlives_its_type_and_communicator(void) {
    int cells[5] = {0};
    MPI_Comm comm;
    MPI_Datatype evens;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(3, 1, 2, MPI_INT, &evens);
    MPI_Type_commit(&evens);
    if (rank == SENDER) MPI_Send_init(cells, 1, evens, RECEIVER, 0, comm, &request);
    else MPI_Recv_init(cells, 1, evens, SENDER, 0, comm, &request);
    MPI_Type_free(&evens);
    MPI_Comm_free(&comm);
    for (int round = 1; round <= 3; round++) {
        for (int i = 0; i < 5 && rank == SENDER; i++) cells[i] = 10 * round + i;
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 5 && rank == RECEIVER; i++) CHECK_EQ(cells[i], i % 2 ? 0 : 10 * round + i);
    }
    MPI_Request_free(&request);
}

static void freed_while_active(void) {
    unsigned char *out = new_pattern(LARGEST, 3);
    if (rank == SENDER) {
        MPI_Request request;
        MPI_Send_init(out, LARGEST, MPI_BYTE, RECEIVER, 3, WORLD, &request);
        MPI_Start(&request);
        MPI_Request_free(&request);
    }
    round_trip();
    if (rank == RECEIVER) receive_pattern(LARGEST, 3);
    round_trip();
    free(out);
}

RUN_CASES(CASE(each_start_sends_the_buffer_as_it_then_is), CASE(an_inactive_request_counts_as_null),
          CASE(startall_exchanges), CASE(wildcards_stay_wild), CASE(outlives_its_type_and_communicator),
          CASE(freed_while_active))
