/* Every wait and test, on null, pending, finished and failed requests. */
#include "pair.h"

enum { COUNT = 4, NULL_SLOT = 1, UNTOUCHED = 12345 };

static int values[COUNT];
static MPI_Request requests[COUNT];
static MPI_Status statuses[COUNT];

/* Each rank receives slot i from the other with tag i. One slot stays null. */
static void post_receives(void) {
    for (int i = 0; i < COUNT; i++) {
        values[i] = -1, requests[i] = MPI_REQUEST_NULL;
        if (i != NULL_SLOT) MPI_Irecv(&values[i], 1, MPI_INT, 1 - rank, i, WORLD, &requests[i]);
    }
}

/* The barrier keeps the message from a rank that is still checking for its absence. */
static void release(int slot) {
    MPI_Barrier(WORLD);
    int value = 100 + slot;
    MPI_Send(&value, 1, MPI_INT, 1 - rank, slot, WORLD);
}

static void check_finished(int slot, MPI_Status status) {
    CHECK(requests[slot] == MPI_REQUEST_NULL);
    CHECK_EQ(values[slot], 100 + slot);
    CHECK_STATUS(status, 1 - rank, slot, sizeof(int));
    CHECK(!was_cancelled(&status));
}

static void wait_and_test(void) {
    int flag = -1;
    post_receives();
    MPI_Test(&requests[0], &flag, statuses);
    CHECK(!flag && requests[0] != MPI_REQUEST_NULL);
    release(0);
    release(2);
    release(3);
    while (!flag) MPI_Test(&requests[0], &flag, statuses);
    check_finished(0, statuses[0]);
    statuses[0].MPI_ERROR = UNTOUCHED;
    MPI_Wait(&requests[2], statuses);
    check_finished(2, statuses[0]);
    CHECK_EQ(statuses[0].MPI_ERROR, UNTOUCHED);
    MPI_Wait(&requests[3], MPI_STATUS_IGNORE);
    CHECK_EQ(values[3], 103);
}

static void any(void) {
    int order[] = {3, 0, 2};
    for (int blocking = 0; blocking < 2; blocking++) {
        post_receives();
        for (int i = 0, slot, flag; i < LENGTH(order); i++) {
            MPI_Testany(COUNT, requests, &slot, &flag, statuses);
            CHECK(!flag && slot == MPI_UNDEFINED);
            release(order[i]);
            if (blocking) MPI_Waitany(COUNT, requests, &slot, statuses);
            while (!blocking && !flag) MPI_Testany(COUNT, requests, &slot, &flag, statuses);
            CHECK_EQ(slot, order[i]);
            check_finished(slot, statuses[0]);
        }
    }
}

static void all(void) {
    for (int blocking = 0, flag; blocking < 2; blocking++) {
        post_receives();
        release(0);
        release(3);
        while (!is_complete(requests[0]) || !is_complete(requests[3])) {}
        MPI_Testall(COUNT, requests, &flag, statuses);
        CHECK(!flag && requests[0] != MPI_REQUEST_NULL && requests[3] != MPI_REQUEST_NULL);
        release(2);
        if (blocking) MPI_Waitall(COUNT, requests, statuses);
        while (!blocking && !flag) MPI_Testall(COUNT, requests, &flag, statuses);
        check_finished(0, statuses[0]);
        check_finished(2, statuses[2]);
        check_finished(3, statuses[3]);
        CHECK_EMPTY_STATUS(statuses[NULL_SLOT]);
    }
}

static void some(void) {
    for (int blocking = 0, done, slots[COUNT]; blocking < 2; blocking++) {
        post_receives();
        MPI_Testsome(COUNT, requests, &done, slots, statuses);
        CHECK_EQ(done, 0);
        release(3);
        release(2);
        while (!is_complete(requests[2]) || !is_complete(requests[3])) {}
        (blocking ? MPI_Waitsome : MPI_Testsome)(COUNT, requests, &done, slots, statuses);
        CHECK(done == 2 && slots[0] + slots[1] == 5);
        check_finished(slots[0], statuses[0]);
        check_finished(slots[1], statuses[1]);
        release(0);
        do (blocking ? MPI_Waitsome : MPI_Testsome)(COUNT, requests, &done, slots, MPI_STATUSES_IGNORE);
        while (!blocking && !done);
        CHECK(done == 1 && slots[0] == 0 && values[0] == 100);
    }
}

static void nothing_active(void) {
    MPI_Request nulls[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    for (int count = 0; count <= 2; count += 2) {
        MPI_Status status[4] = {0};
        int flag = 0, slot = 0, done = 0, slots[2];
        MPI_Wait(nulls, &status[0]);
        MPI_Test(nulls, &flag, &status[1]);
        CHECK(flag);
        MPI_Waitany(count, nulls, &slot, &status[2]);
        CHECK_EQ(slot, MPI_UNDEFINED);
        flag = slot = 0;
        MPI_Testany(count, nulls, &slot, &flag, &status[3]);
        CHECK(flag && slot == MPI_UNDEFINED);
        for (int i = 0; i < 4; i++) CHECK_EMPTY_STATUS(status[i]);
        MPI_Waitsome(count, nulls, &done, slots, status);
        CHECK_EQ(done, MPI_UNDEFINED);
        done = flag = 0;
        MPI_Testsome(count, nulls, &done, slots, status);
        CHECK_EQ(done, MPI_UNDEFINED);
        MPI_Testall(count, nulls, &flag, status);
        CHECK(flag);
        CHECK_EQ(MPI_Waitall(count, nulls, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    }
}

static void get_status_keeps_the_request(void) {
    int flag = 0;
    post_receives();
    release(0);
    release(2);
    release(3);
    while (!flag) MPI_Request_get_status(requests[2], &flag, statuses);
    CHECK_STATUS(statuses[0], 1 - rank, 2, sizeof(int));
    MPI_Waitall(COUNT, requests, statuses);
    check_finished(2, statuses[2]);
}

static void freed_requests_still_deliver(void) {
    FOR_EACH_SIZE(bytes) {
        unsigned char *out = new_pattern(bytes, 1);
        MPI_Request request;
        if (rank == SENDER) {
            MPI_Isend(out, bytes, MPI_BYTE, RECEIVER, 1, WORLD, &request);
            MPI_Request_free(&request);
            CHECK(request == MPI_REQUEST_NULL);
        }
        round_trip();
        if (rank == RECEIVER) receive_pattern(bytes, 1);
        round_trip();
        free(out);
    }
    /* A freed receive keeps its place in the queue, so takes the first message. */
    static int first;
    int second = -1;
    if (rank == RECEIVER) {
        MPI_Irecv(&first, 1, MPI_INT, SENDER, 2, WORLD, requests);
        MPI_Request_free(requests);
    }
    round_trip();
    for (int i = 1; i <= 2 && rank == SENDER; i++) MPI_Send(&i, 1, MPI_INT, RECEIVER, 2, WORLD);
    if (rank == SENDER) return;
    MPI_Recv(&second, 1, MPI_INT, SENDER, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(second, 2);
}

static void error_in_status(void) {
    errors_return();
    for (int call = 0; call < 4; call++) {
        CONTEXT("call %d", call);
        int out[2] = {7, 8}, in[2] = {0}, flag, done, slots[2], code;
        MPI_Irecv(&in[0], 1, MPI_INT, 1 - rank, 0, WORLD, &requests[0]);
        MPI_Irecv(&in[1], 1, MPI_INT, 1 - rank, 1, WORLD, &requests[1]);
        MPI_Send(out, 1, MPI_INT, 1 - rank, 0, WORLD);
        MPI_Send(out, 2, MPI_INT, 1 - rank, 1, WORLD);
        while (!is_complete(requests[0]) || !is_complete(requests[1])) {}
        statuses[0].MPI_ERROR = statuses[1].MPI_ERROR = UNTOUCHED;
        if (call == 0) code = MPI_Waitall(2, requests, statuses);
        else if (call == 1) code = MPI_Testall(2, requests, &flag, statuses);
        else code = (call == 2 ? MPI_Waitsome : MPI_Testsome)(2, requests, &done, slots, statuses);
        CHECK_CLASS(code, MPI_ERR_IN_STATUS);
        int failed = call < 2 || slots[1] == 1;
        CHECK_EQ(statuses[!failed].MPI_ERROR, MPI_SUCCESS);
        CHECK_CLASS(statuses[failed].MPI_ERROR, MPI_ERR_TRUNCATE);
        CHECK(in[0] == 7 && requests[0] == MPI_REQUEST_NULL);
    }
}

static void a_single_completion_returns_its_own_error(void) {
    errors_return();
    int out[2] = {0}, in, slot = -1;
    MPI_Irecv(&in, 1, MPI_INT, 1 - rank, 0, WORLD, requests);
    MPI_Send(out, 2, MPI_INT, 1 - rank, 0, WORLD);
    CHECK_CLASS(MPI_Waitany(1, requests, &slot, statuses), MPI_ERR_TRUNCATE);
    CHECK_EQ(slot, 0);
}

/* Each place is given in the end, although the other always holds a send that has ended. */
static void any_starves_no_request(void) {
    for (int round = 0; round < 4; round++) {
        int place = round % 2, number = 0, in = 0, slot, flag;
        CONTEXT("round %d", round);
        MPI_Irecv(&in, 1, MPI_INT, 1 - rank, 0, WORLD, &requests[place]);
        MPI_Send(&round, 1, MPI_INT, 1 - rank, 0, WORLD);
        do {
            MPI_Isend(&number, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[!place]);
            if (round < 2) MPI_Waitany(2, requests, &slot, MPI_STATUS_IGNORE);
            else MPI_Testany(2, requests, &slot, &flag, MPI_STATUS_IGNORE);
        } while (slot != place);
        CHECK_EQ(in, round);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

static void a_stale_copy_harms_no_other_request(void) {
    errors_return();
    int in = 0, flag, slot;
    MPI_Irecv(&in, 1, MPI_INT, 1 - rank, 0, WORLD, requests);
    MPI_Request copy = requests[0];
    MPI_Send((int[]){1}, 1, MPI_INT, 1 - rank, 0, WORLD);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Irecv(&in, 1, MPI_INT, 1 - rank, 0, WORLD, requests);
    CHECK_CLASS(MPI_Wait(&copy, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Test(&copy, &flag, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Waitany(1, &copy, &slot, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Cancel(&copy), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(&copy), MPI_ERR_REQUEST);
    MPI_Send((int[]){2}, 1, MPI_INT, 1 - rank, 0, WORLD);
    CHECK_EQ(MPI_Wait(requests, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_EQ(in, 2);
}

RUN_CASES(CASE(wait_and_test), CASE(any), CASE(all), CASE(some), CASE(nothing_active),
          CASE(get_status_keeps_the_request), CASE(freed_requests_still_deliver), CASE(error_in_status),
          CASE(a_single_completion_returns_its_own_error),
          CASE(any_starves_no_request), CASE(a_stale_copy_harms_no_other_request))
