/* Partitioned sends and receives, from rank 0 to rank 1 unless a case says otherwise. */
#include "check.h"

#include <pthread.h>

static MPI_Request side(void *buffer, int partitions, MPI_Count count, MPI_Datatype type, MPI_Comm comm) {
    MPI_Request request;
    if (rank == 0) MPI_Psend_init(buffer, partitions, count, type, 1, 7, comm, MPI_INFO_NULL, &request);
    else MPI_Precv_init(buffer, partitions, count, type, 0, 7, comm, MPI_INFO_NULL, &request);
    return request;
}

static int arrived(MPI_Request request, int partition) {
    int flag = -1;
    MPI_Parrived(request, partition, &flag);
    return flag;
}

static void run(MPI_Request *request, int partitions, MPI_Status *status) {
    MPI_Start(request);
    if (rank == 0 && partitions) MPI_Pready_range(0, partitions - 1, *request);
    MPI_Wait(request, status);
}

/* The sender marks one partition at a time, last first, and goes on only when the receiver has seen what it
 * should. The receiver's items are `item` bytes, each followed by `gap`. */
static void in_step(long bytes, int sent, int received, int item, int gap) {
    CONTEXT("%ld bytes, %d to %d partitions, items of %d and %d", bytes, sent, received, item, gap);
    MPI_Datatype dense, type;
    MPI_Status status;
    long room = bytes / item * (item + gap);
    unsigned char *buffer = new_blank(room);
    MPI_Type_contiguous(item, MPI_BYTE, &dense);
    MPI_Type_create_resized(dense, 0, item + gap, &type);
    MPI_Type_commit(&type);
    MPI_Request request = rank == 0 ? side(buffer, sent, bytes / sent, MPI_BYTE, WORLD)
                                    : side(buffer, received, bytes / received / item, type, WORLD);
    MPI_Type_free(&dense), MPI_Type_free(&type);
    for (int round = 0; round < 2; round++) {
        memset(buffer, BLANK, room);
        MPI_Start(&request);
        for (int s = sent - 1, next = received - 1; s >= 0; s--) {
            for (long at = bytes / sent * s; rank == 0 && at < bytes / sent * (s + 1); at++)
                buffer[at] = pattern_at(at, round);
            if (rank == 0) MPI_Pready(s, request);
            for (; rank == 1 && next >= 0 && next * sent >= s * received; next--) {
                while (!arrived(request, next)) continue;
                for (long at = bytes / received * next; at < bytes / received * (next + 1); at++)
                    CHECK_EQ(buffer[at + at / item * gap], pattern_at(at, round));
            }
            if (rank == 1 && next >= 0) CHECK(!arrived(request, next));
            MPI_Barrier(WORLD);
        }
        MPI_Wait(&request, &status);
        if (rank == 0) continue;
        CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 7 && count_of(&status, MPI_BYTE) == bytes);
        for (long at = item; at < room; at += item + gap) CHECK_BLANK(buffer + at, gap);
        CHECK_BLANK(buffer + room, GUARD_BYTES);
    }
    MPI_Request_free(&request);
    free(buffer);
}

static void partitions_leave_as_they_become_ready(void) {
    const int cuts[][2] = {{3, 3}, {1, 4}, {4, 1}, {3, 2}, {4, 6}};
    for (int i = 0; i < LENGTH(cuts); i++) {
        in_step(0, cuts[i][0], cuts[i][1], 1, 0);
        in_step(120, cuts[i][0], cuts[i][1], 1, 0);
        in_step(120, cuts[i][0], cuts[i][1], 5, 3);
    }
    in_step(1200000, 4, 6, 8, 0);
    /* The sender's partitions end inside the receiver's items. */
    in_step(120, 5, 2, 20, 4);
    in_step(600000, 4, 3, 40000, 8);
}

/* Neither the order of starting nor an ordinary message with the same tag has a say. */
static void pairs_match_in_the_order_of_making(void) {
    int values[3] = {0}, plain = 0;
    MPI_Comm comm;
    MPI_Request requests[3], ordinary = MPI_REQUEST_NULL;
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 1) MPI_Irecv(&plain, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &ordinary);
    for (int i = 0; i < 3; i++) requests[i] = side(&values[i], 1, 1, MPI_INT, comm);
    for (int i = 2; rank == 0 && i >= 0; i--) values[i] = 10 + i, MPI_Start(&requests[i]), MPI_Pready(0, requests[i]);
    if (rank == 0) MPI_Send(&(int){99}, 1, MPI_INT, 1, 7, comm);
    else MPI_Startall(3, requests);
    MPI_Wait(&ordinary, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    for (int i = 0; i < 3; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(values[i], 10 + i);
        MPI_Request_free(&requests[i]);
    }
    CHECK_EQ(plain, 99 * rank);
}

enum { THREADS = 3, PARTITIONS = 60, COUNT = 50 };
static int data[PARTITIONS][COUNT], turn;
static MPI_Request shared;

static void *work(void *thread) {
    for (int p = (long)thread; p < PARTITIONS; p += THREADS) {
        while (rank == 1 && !arrived(shared, p)) continue;
        for (int i = 0; i < COUNT; i++) {
            if (rank == 0) data[p][i] = turn + p * COUNT + i;
            CHECK_EQ(data[p][i], turn + p * COUNT + i);
        }
        if (rank == 0) MPI_Pready_list(1, &p, shared);
    }
    return NULL;
}

/* The sender waits for the request while its threads are still at work. */
static void threads(void) {
    MPI_Request request = shared = side(data, PARTITIONS, COUNT, MPI_INT, WORLD);
    for (turn = 0; turn < 5; turn++) {
        pthread_t workers[THREADS];
        MPI_Start(&request);
        for (long t = 0; t < THREADS; t++) pthread_create(&workers[t], NULL, work, (void *)t);
        if (rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int t = 0; t < THREADS; t++) pthread_join(workers[t], NULL);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
}

static void across_an_intercommunicator_and_with_no_partitions(void) {
    int value = rank ? 0 : 5;
    MPI_Comm inter;
    MPI_Request request;
    MPI_Status status;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, 0, &inter);
    if (rank == 0) MPI_Psend_init(&value, 1, 1, MPI_INT, 0, 0, inter, MPI_INFO_NULL, &request);
    else MPI_Precv_init(&value, 1, 1, MPI_INT, 0, 0, inter, MPI_INFO_NULL, &request);
    run(&request, 1, &status);
    CHECK_EQ(value, 5);
    MPI_Request_free(&request), MPI_Comm_free(&inter);
    request = side(NULL, 0, 4, MPI_INT, WORLD);
    run(&request, 0, &status);
    CHECK_EQ(count_of(&status, MPI_INT), 0);
    MPI_Request_free(&request);
}

static void nobody(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Psend_init(data, 2, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(data, 2, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Pready_range(0, 1, requests[0]);
    CHECK(arrived(requests[1], 1) && arrived(MPI_REQUEST_NULL, 0));
    MPI_Waitall(2, requests, statuses);
    CHECK(statuses[1].MPI_SOURCE == MPI_PROC_NULL && count_of(&statuses[1], MPI_INT) == 0);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void mistakes(void) {
    unsigned char *buffer = rank == 0 ? new_pattern(20, 1) : new_blank(15);
    MPI_Request request = side(buffer, 2 + rank, rank ? 5 : 10, MPI_BYTE, WORLD), other;
    int flag;
    /* Only this communicator's errors return. */
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Pready(0, request), MPI_ERR_REQUEST);
    if (rank == 1) CHECK(arrived(request, 0));
    MPI_Start(&request);
    CHECK_CLASS(MPI_Parrived(request, 3, &flag), rank ? MPI_ERR_ARG : MPI_ERR_REQUEST);
    if (rank == 0) {
        CHECK_CLASS(MPI_Pready_range(0, 2, request), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Pready_range(1, 0, request), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Pready_list(3, (int[]){1, 0, 1}, request), MPI_ERR_REQUEST);
    }
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK_PATTERN(buffer, 15, 1);
    if (rank == 1) CHECK_BLANK(buffer + 15, GUARD_BYTES);
    MPI_Request_free(&request);

    errors_return();
    CHECK_CLASS(MPI_Precv_init(buffer, 1, 1, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL, &other), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Precv_init(buffer, 1, 1, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, MPI_INFO_NULL, &other), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Psend_init(buffer, 4, 1L << 62, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &other), MPI_ERR_COUNT);
    MPI_Send_init(buffer, 1, MPI_BYTE, 0, 0, WORLD, &other);
    CHECK_CLASS(MPI_Pready(0, other), MPI_ERR_REQUEST);
    MPI_Request_free(&other);
    free(buffer);
}

/* The sender has freed its first request before it makes the second, while the receiver keeps both. */
static void an_unused_request_keeps_its_place(void) {
    int values[] = {0, rank == 0 ? 5 : 0};
    MPI_Request unused = side(&values[0], 1, 1, MPI_INT, WORLD);
    if (rank == 0) MPI_Request_free(&unused);
    MPI_Request used = side(&values[1], 1, 1, MPI_INT, WORLD);
    if (rank == 1) MPI_Request_free(&unused);
    run(&used, 1, MPI_STATUS_IGNORE);
    CHECK_EQ(values[1], 5);
    MPI_Request_free(&used);
}

RUN_CASES_AT_LEVEL(MPI_THREAD_MULTIPLE, CASE(partitions_leave_as_they_become_ready),
                   CASE(pairs_match_in_the_order_of_making), CASE(an_unused_request_keeps_its_place), CASE(threads),
                   CASE(across_an_intercommunicator_and_with_no_partitions), CASE(nobody), CASE(mistakes))
