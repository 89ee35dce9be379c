/* An error goes to the handler of the communicator that it arose on, even one that has been freed. The handlers of
 * MPI_COMM_WORLD and MPI_COMM_SELF stay fatal. Run on one rank. */
#include "check.h"

static int calls, two[2], one;

static void count_call(MPI_Comm *comm, int *code, ...) { calls++; }

static MPI_Comm new_counting_comm(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(count_call, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    calls = 0;
    return comm;
}

/* Enough others come and go for the library to forget those that it can. */
static void free_long_ago(MPI_Comm *comm) {
    MPI_Comm_free(comm);
    for (int i = 0; i < 1000; i++) {
        MPI_Comm_dup(WORLD, comm);
        MPI_Comm_free(comm);
    }
}

static void requests_outlive_their_communicator(void) {
    for (int kind = 0; kind < 3; kind++) {
        MPI_Comm comm = new_counting_comm();
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        CONTEXT("kind %d", kind);
        if (kind < 2) MPI_Isend(two, 2, MPI_INT, 0, 0, comm, &requests[1]);
        if (kind == 0) MPI_Irecv(&one, 1, MPI_INT, 0, 0, comm, &requests[0]);
        if (kind == 1) MPI_Recv_init(&one, 1, MPI_INT, 0, 0, comm, &requests[0]);
        if (kind == 2) MPI_Isendrecv(two, 2, MPI_INT, 0, 0, &one, 1, MPI_INT, 0, 0, comm, &requests[0]);
        free_long_ago(&comm);
        if (kind == 1) MPI_Start(&requests[0]);
        CHECK_CLASS(MPI_Wait(&requests[0], MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
        CHECK_EQ(calls, 1);
        if (kind == 1) MPI_Request_free(&requests[0]);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    }
}

static void a_matched_message_remembers_its_communicator(void) {
    MPI_Comm comm = new_counting_comm();
    MPI_Request request;
    MPI_Message message;
    MPI_Isend(two, 2, MPI_INT, 0, 0, comm, &request);
    MPI_Request_free(&request);
    MPI_Mprobe(0, 0, comm, &message, MPI_STATUS_IGNORE);
    CHECK_CLASS(MPI_Mrecv(&one, -1, MPI_INT, &message, MPI_STATUS_IGNORE), MPI_ERR_COUNT);
    free_long_ago(&comm);
    CHECK_CLASS(MPI_Mrecv(&one, 1, MPI_INT, &message, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK_EQ(calls, 2);
}

static void starting_a_buffered_send_with_no_buffer(void) {
    MPI_Comm comm = new_counting_comm();
    MPI_Request request;
    MPI_Bsend_init(two, 2, MPI_INT, 0, 0, comm, &request);
    CHECK_CLASS(MPI_Start(&request), MPI_ERR_BUFFER);
    CHECK_EQ(calls, 1);
    MPI_Request_free(&request);
    MPI_Comm_free(&comm);
}

RUN_CASES(CASE(requests_outlive_their_communicator), CASE(a_matched_message_remembers_its_communicator),
          CASE(starting_a_buffered_send_with_no_buffer))
