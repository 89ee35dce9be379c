/* Sendrecv round a ring of any size, sends to oneself, and MPI_PROC_NULL. */
#include "pair.h"

#define LEFT ((rank + ranks - 1) % ranks)
#define RIGHT ((rank + 1) % ranks)
#define CHECK_NOBODY(status) CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0)

static void sendrecv(void) {
    FOR_EACH_SIZE(bytes) {
        unsigned char *out = new_pattern(bytes + rank, rank), *in = new_blank(bytes + ranks);
        MPI_Status status;
        MPI_Sendrecv(out, bytes + rank, MPI_BYTE, RIGHT, rank, in, bytes + ranks, MPI_BYTE, LEFT, MPI_ANY_TAG,
                     WORLD, &status);
        CHECK_STATUS(status, LEFT, LEFT, bytes + LEFT);
        CHECK_PATTERN(in, bytes + LEFT, LEFT);
        free(out);
        free(in);
    }
}

static void sendrecv_replace(void) {
    FOR_EACH_SIZE(bytes) {
        unsigned char *buffer = new_pattern(bytes, rank);
        for (int step = 1; step <= ranks; step++) {
            MPI_Status status;
            MPI_Sendrecv_replace(buffer, bytes, MPI_BYTE, RIGHT, 1, MPI_ANY_SOURCE, 1, WORLD, &status);
            CHECK_STATUS(status, LEFT, 1, bytes);
            CHECK_PATTERN(buffer, bytes, (rank + ranks - step) % ranks);
        }
        free(buffer);
    }
}

static void sendrecv_replace_keeps_gaps(void) {
    enum { CELLS = 100001 };
    static int cells[CELLS];
    MPI_Datatype evens;
    MPI_Type_vector(CELLS / 2 + 1, 1, 2, MPI_INT, &evens);
    MPI_Type_commit(&evens);
    for (int i = 0; i < CELLS; i++) cells[i] = i * ranks + rank;
    MPI_Sendrecv_replace(cells, 1, evens, RIGHT, 2, LEFT, 2, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < CELLS; i++) CHECK_EQ(cells[i], i * ranks + (i % 2 ? rank : LEFT));
    MPI_Type_free(&evens);
}

static void to_oneself(void) {
    FOR_EACH_SIZE(bytes) for (int variant = 0; variant < 8; variant++) {
        int receive_first = variant & 1, synchronous = variant & 2, me = variant & 4 ? rank : 0;
        MPI_Comm comm = variant & 4 ? WORLD : MPI_COMM_SELF;
        unsigned char *out = new_pattern(bytes, variant), *in = new_blank(bytes);
        MPI_Request request;
        MPI_Status status;
        if (receive_first) {
            MPI_Irecv(in, bytes, MPI_BYTE, me, 3, comm, &request);
            (synchronous ? MPI_Ssend : MPI_Send)(out, bytes, MPI_BYTE, me, 3, comm);
            MPI_Wait(&request, &status);
        } else {
            (synchronous ? MPI_Issend : MPI_Isend)(out, bytes, MPI_BYTE, me, 3, comm, &request);
            MPI_Probe(me, 3, comm, &status);
            CHECK_STATUS(status, me, 3, bytes);
            CHECK(!synchronous || !is_complete(request));
            MPI_Recv(in, bytes, MPI_BYTE, MPI_ANY_SOURCE, 3, comm, &status);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        CHECK_STATUS(status, me, 3, bytes);
        CHECK_PATTERN(in, bytes, variant);
        CHECK_BLANK(in + bytes, GUARD_BYTES);
        free(out);
        free(in);
    }
}

static void sends_to_nobody(void) {
    int value = 1;
    MPI_Request requests[5];
    CHECK_EQ(MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPI_SUCCESS);
    CHECK_EQ(MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPI_SUCCESS);
    CHECK_EQ(MPI_Rsend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPI_SUCCESS);
    CHECK_EQ(MPI_Bsend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPI_SUCCESS);
    MPI_Isend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Issend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    MPI_Irsend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[2]);
    MPI_Ibsend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[3]);
    MPI_Send_init(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[4]);
    MPI_Start(&requests[4]);
    int done = 0;
    MPI_Testall(5, requests, &done, MPI_STATUSES_IGNORE);
    CHECK(done);
    MPI_Request_free(&requests[4]);
}

static void receives_from_nobody(void) {
    int value = 1, found = 0;
    MPI_Status status[9] = {0};
    MPI_Request request;
    MPI_Message message;
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status[0]);
    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, &status[1]);
    MPI_Recv_init(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Start(&request);
    MPI_Wait(&request, &status[2]);
    MPI_Request_free(&request);
    MPI_Probe(MPI_PROC_NULL, 0, WORLD, &status[3]);
    MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &found, &status[4]);
    CHECK(found);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status[5]);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, &status[6]);
    CHECK(message == MPI_MESSAGE_NULL);
    MPI_Improbe(MPI_PROC_NULL, 0, WORLD, &found, &message, &status[7]);
    CHECK(found && message == MPI_MESSAGE_NO_PROC);
    MPI_Imrecv(&value, 1, MPI_INT, &message, &request);
    MPI_Wait(&request, &status[8]);
    for (int i = 0; i < LENGTH(status); i++) {
        CONTEXT("status %d", i);
        CHECK_NOBODY(status[i]);
    }
    CHECK_EQ(value, 1);
}

static void shift_with_open_ends(void) {
    int value = rank, left = rank ? rank - 1 : MPI_PROC_NULL,
        right = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    MPI_Status status;
    MPI_Sendrecv_replace(&value, 1, MPI_INT, right, 4, left, 4, WORLD, &status);
    CHECK_EQ(value, rank ? left : rank);
    CHECK_EQ(status.MPI_SOURCE, left);
}

RUN_CASES(CASE(sendrecv), CASE(sendrecv_replace), CASE(sendrecv_replace_keeps_gaps), CASE(to_oneself),
          CASE(sends_to_nobody), CASE(receives_from_nobody), CASE(shift_with_open_ends))
