/* MPI_Cancel: either the cancellation succeeds or the message does, never both. */
#include "pair.h"

static int cancel(MPI_Request *request) {
    MPI_Status status;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    return was_cancelled(&status);
}

static void a_cancelled_receive_takes_nothing(void) {
    int sources[] = {SENDER, MPI_ANY_SOURCE}, tags[] = {1, MPI_ANY_TAG};
    for (int i = 0; i < 4; i++) {
        unsigned char *in = new_blank(8);
        MPI_Request request;
        if (rank == RECEIVER) {
            MPI_Irecv(in, 8, MPI_BYTE, sources[i / 2], tags[i % 2], WORLD, &request);
            CHECK(cancel(&request));
        }
        MPI_Barrier(WORLD);
        if (rank == SENDER) send_pattern(8, 1);
        else receive_pattern(8, 1);
        CHECK_BLANK(in, 8);
        free(in);
    }
}

static void its_neighbours_keep_their_order(void) {
    int in[3] = {-1, -1, -1};
    MPI_Request requests[3];
    for (int i = 0; i < 3; i++) MPI_Irecv(&in[i], 1, MPI_INT, 1 - rank, 2, WORLD, &requests[i]);
    CHECK(cancel(&requests[1]));
    MPI_Barrier(WORLD);
    for (int i = 0; i < 2; i++) MPI_Send(&i, 1, MPI_INT, 1 - rank, 2, WORLD);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    CHECK(in[0] == 0 && in[1] == -1 && in[2] == 1);
}

static void a_receive_that_races_its_message(void) {
    FOR_EACH_SIZE(bytes) for (int round = 0; round < 2 * fewer(5); round++) {
        if (rank == SENDER) {
            send_pattern(bytes, round);
            continue;
        }
        unsigned char *in = new_blank(bytes);
        MPI_Request request;
        if (round % 2) MPI_Probe(SENDER, round, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(in, bytes, MPI_BYTE, SENDER, round, WORLD, &request);
        if (cancel(&request)) {
            CHECK_BLANK(in, bytes);
            receive_pattern(bytes, round);
        } else {
            CHECK_PATTERN(in, bytes, round);
        }
        free(in);
    }
}

static void a_persistent_receive_starts_again(void) {
    int in = -1, out = 5;
    MPI_Request request;
    MPI_Status status;
    MPI_Recv_init(&in, 1, MPI_INT, 1 - rank, 3, WORLD, &request);
    MPI_Start(&request);
    CHECK(cancel(&request));
    MPI_Start(&request);
    MPI_Barrier(WORLD);
    MPI_Send(&out, 1, MPI_INT, 1 - rank, 3, WORLD);
    MPI_Wait(&request, &status);
    CHECK(in == 5 && !was_cancelled(&status));
    MPI_Request_free(&request);
}

/* The wait must return although no receive is ever posted. */
static void cancel_unmatched_send(int bytes, int synchronous, int destination) {
    unsigned char *buffer = rank == SENDER ? new_pattern(bytes, 4) : new_blank(bytes);
    int cancelled = -1, found = -1;
    if (rank == SENDER) {
        MPI_Request request;
        (synchronous ? MPI_Issend : MPI_Isend)(buffer, bytes, MPI_BYTE, destination, 4, WORLD, &request);
        cancelled = cancel(&request);
        CHECK(cancelled || !synchronous);
    }
    MPI_Bcast(&cancelled, 1, MPI_INT, SENDER, WORLD);
    if (rank == destination && cancelled) {
        MPI_Iprobe(SENDER, 4, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
    } else if (rank == destination) {
        receive_pattern(bytes, 4);
    }
    MPI_Barrier(WORLD);
    free(buffer);
}

static void an_unmatched_send(void) {
    FOR_EACH_SIZE(bytes)
        for (int i = 0; i < 4; i++) cancel_unmatched_send(bytes, i % 2, i / 2 ? SENDER : RECEIVER);
}

static void a_matched_send_is_not_cancelled(void) {
    FOR_EACH_SIZE(bytes) {
        if (rank == RECEIVER) {
            receive_pattern(bytes, 5);
            round_trip();
            continue;
        }
        unsigned char *out = new_pattern(bytes, 5);
        MPI_Request request;
        MPI_Issend(out, bytes, MPI_BYTE, RECEIVER, 5, WORLD, &request);
        round_trip();
        CHECK(!cancel(&request));
        free(out);
    }
}

/* Some have been offered to the receiver, and the rest still wait for room. */
static void a_long_queue_from_either_end(void) {
    enum { MANY = 20000 };
    static MPI_Request requests[MANY];
    for (int i = 0; i < MANY && rank == SENDER; i++) MPI_Issend(NULL, 0, MPI_BYTE, RECEIVER, 77, WORLD, &requests[i]);
    for (int i = 0; i < MANY && rank == SENDER; i++) MPI_Cancel(&requests[i < MANY / 2 ? MANY - 1 - i : i - MANY / 2]);
    for (int i = 0; i < MANY && rank == SENDER; i++) {
        MPI_Status status;
        MPI_Wait(&requests[i], &status);
        CHECK(was_cancelled(&status));
    }
    round_trip();
    int found = -1;
    MPI_Iprobe(SENDER, 77, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
}

RUN_CASES(CASE(a_long_queue_from_either_end),
          CASE(a_cancelled_receive_takes_nothing), CASE(its_neighbours_keep_their_order),
          CASE(a_receive_that_races_its_message), CASE(a_persistent_receive_starts_again),
          CASE(a_matched_send_is_not_cancelled), CASE(an_unmatched_send))
