/* Which receive gets which message. */
#include "pair.h"

/* Sends the values 0, 1, ... with these tags, before any receive for them is posted. */
static void send_unexpected(int count, const int *tags, const MPI_Comm *comms, void (*receive)(void)) {
    int values[count];
    MPI_Request requests[count];
    for (int i = 0; i < count && rank == SENDER; i++) {
        values[i] = i;
        MPI_Isend(&values[i], 1, MPI_INT, RECEIVER, tags[i], comms ? comms[i] : WORLD, &requests[i]);
    }
    round_trip();
    if (rank == SENDER) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    else receive();
}

static int value_from(int source, int tag, MPI_Comm comm) {
    int value = -1;
    MPI_Recv(&value, 1, MPI_INT, source, tag, comm, MPI_STATUS_IGNORE);
    return value;
}

static void receive_by_each_pattern(void) {
    CHECK_EQ(value_from(SENDER, 8, WORLD), 1);
    CHECK_EQ(value_from(MPI_ANY_SOURCE, 9, WORLD), 4);
    CHECK_EQ(value_from(SENDER, MPI_ANY_TAG, WORLD), 0);
    CHECK_EQ(value_from(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD), 2);
    CHECK_EQ(value_from(SENDER, 7, WORLD), 5);
    CHECK_EQ(value_from(MPI_ANY_SOURCE, 8, WORLD), 3);
}

static void a_receive_takes_the_oldest_message(void) {
    send_unexpected(6, (int[]){7, 8, 7, 8, 9, 7}, NULL, receive_by_each_pattern);
}

static void a_message_takes_the_oldest_receive(void) {
    /* Each base-4 digit of `kinds` says which wildcards one of three receives has. */
    for (int kinds = 0; kinds < 4 * 4 * 4; kinds++) {
        CONTEXT("kinds %d", kinds);
        int in[3];
        MPI_Request requests[3];
        for (int i = 0; i < 3; i++) {
            int kind = kinds >> 2 * i;
            MPI_Irecv(&in[i], 1, MPI_INT, kind & 1 ? MPI_ANY_SOURCE : 1 - rank, kind & 2 ? MPI_ANY_TAG : 5,
                      WORLD, &requests[i]);
        }
        MPI_Barrier(WORLD);
        for (int i = 0; i < 3; i++) MPI_Send(&i, 1, MPI_INT, 1 - rank, 5, WORLD);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 3; i++) CHECK_EQ(in[i], i);
    }
}

static MPI_Comm comms[3];

static void receive_by_communicator(void) {
    for (int i = 2; i >= 0; i--) CHECK_EQ(value_from(MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i]), i);
}

static void communicators_do_not_mix(void) {
    comms[0] = WORLD;
    MPI_Comm_dup(WORLD, &comms[1]);
    MPI_Comm_split(WORLD, 0, rank, &comms[2]);
    send_unexpected(3, (int[]){1, 1, 1}, comms, receive_by_communicator);
    MPI_Comm_free(&comms[1]);
    MPI_Comm_free(&comms[2]);
}

static void the_source_is_a_rank_of_the_communicator(void) {
    MPI_Comm reversed;
    MPI_Status status;
    int in = -1;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Sendrecv(&rank, 1, MPI_INT, rank, 0, &in, 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed, &status);
    CHECK(in == 1 - rank && status.MPI_SOURCE == rank);
    MPI_Comm_free(&reversed);
}

static void wildcards_leave_collectives_alone(void) {
    int in = -1, sum = -1;
    MPI_Request request;
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == 1 && !is_complete(request));
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(in, 1 - rank);
}

static void the_largest_tag(void) {
    int *largest = NULL, found = 0;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest, &found);
    CHECK(found && *largest >= 32767);
    if (rank == SENDER) send_pattern(8, *largest);
    else receive_pattern(8, *largest);
}

/* Real programs do this. The message must not turn up in a later communicator. */
static void a_communicator_freed_with_a_message_unreceived(void) {
    static int stale = 1;
    int fresh = 2, in = 0;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Isend(&stale, 1, MPI_INT, 1 - rank, 0, comm, &request);
    MPI_Request_free(&request);
    round_trip();
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Sendrecv(&fresh, 1, MPI_INT, 1 - rank, 0, &in, 1, MPI_INT, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
    CHECK_EQ(in, fresh);
    MPI_Comm_free(&comm);
}

RUN_CASES(CASE(a_receive_takes_the_oldest_message), CASE(a_message_takes_the_oldest_receive),
          CASE(communicators_do_not_mix), CASE(the_source_is_a_rank_of_the_communicator),
          CASE(wildcards_leave_collectives_alone), CASE(the_largest_tag),
          CASE(a_communicator_freed_with_a_message_unreceived))
