/* What MPI 4 added to point-to-point: Isendrecv, more buffers, and more ways to look at requests. */
#include "pair.h"

static void isendrecv(void) {
    FOR_EACH_SIZE(bytes) {
        unsigned char *out = new_pattern(bytes, rank), *in = new_blank(bytes);
        MPI_Request request;
        MPI_Status status;
        MPI_Isendrecv(out, bytes, MPI_BYTE, 1 - rank, rank, in, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
                      &request);
        MPI_Wait(&request, &status);
        CHECK_STATUS(status, 1 - rank, 1 - rank, bytes);
        CHECK_PATTERN(in, bytes, 1 - rank);

        MPI_Isendrecv_replace(out, bytes, MPI_BYTE, 1 - rank, 2, 1 - rank, 2, WORLD, &request);
        MPI_Wait(&request, &status);
        CHECK_STATUS(status, 1 - rank, 2, bytes);
        CHECK_PATTERN(out, bytes, 1 - rank);

        MPI_Isendrecv_replace(out, bytes, MPI_BYTE, MPI_PROC_NULL, 0, MPI_PROC_NULL, 0, WORLD, &request);
        MPI_Wait(&request, &status);
        CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
        free(out), free(in);
    }
}

static void an_automatic_buffer_is_flushed_once_the_receiver_comes(void) {
    if (rank == RECEIVER) {
        round_trip();
        receive_pattern(LARGEST, 1);
        return;
    }
    unsigned char *out = new_pattern(LARGEST, 1);
    MPI_Request request;
    void *address = NULL;
    MPI_Count size = -1;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(out, LARGEST, MPI_BYTE, RECEIVER, 1, WORLD);
    free(out);
    MPI_Buffer_iflush(&request);
    CHECK(!is_complete(request));
    round_trip();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Buffer_flush();
    MPI_Buffer_detach_c(&address, &size);
    CHECK(address == MPI_BUFFER_AUTOMATIC && size == 0);
}

static void a_communicator_s_buffer_comes_first(void) {
    static char space[100 + MPI_BSEND_OVERHEAD], large[1000];
    MPI_Comm comm;
    MPI_Request request;
    void *address = NULL;
    int size = -1, got = -1;
    errors_return();
    MPI_Comm_dup(WORLD, &comm);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Comm_attach_buffer(comm, space, sizeof space);
    CHECK_CLASS(MPI_Comm_attach_buffer(comm, space, sizeof space), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend(large, sizeof large, MPI_BYTE, 1 - rank, 0, comm), MPI_ERR_BUFFER);

    CHECK_EQ(MPI_Bsend(&rank, 1, MPI_INT, 1 - rank, 0, comm), MPI_SUCCESS);
    MPI_Comm_iflush_buffer(comm, &request);
    MPI_Recv(&got, 1, MPI_INT, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
    CHECK_EQ(got, 1 - rank);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_flush_buffer(comm);
    MPI_Comm_detach_buffer(comm, &address, &size);
    CHECK(address == space && size == sizeof space);
    MPI_Buffer_detach(&address, &size);
    MPI_Comm_free(&comm);
}

static void looking_leaves_requests_as_they_are(void) {
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    int flag = -1, index = -1, count = -1, indices[3];
    for (int tag = 1; tag < 3; tag++) MPI_Irecv(NULL, 0, MPI_INT, rank, tag, WORLD, &requests[tag]);
    MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
    CHECK(!flag && index == MPI_UNDEFINED);

    MPI_Ssend(NULL, 0, MPI_INT, rank, 2, WORLD);
    while (!flag) MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
    CHECK(index == 2 && statuses[0].MPI_TAG == 2);
    MPI_Request_get_status_some(3, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(!flag);

    MPI_Ssend(NULL, 0, MPI_INT, rank, 1, WORLD);
    while (!flag) MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK_EMPTY_STATUS(statuses[0]);
    CHECK_STATUS(statuses[1], rank, 1, 0);
    MPI_Waitall(3, requests, statuses);
    CHECK_STATUS(statuses[2], rank, 2, 0);
}

static void status_fields_are_independent(void) {
    const MPI_Count many = (5LL << 32) + 3;
    MPI_Status status = {0};
    MPI_Count count = -1;
    int source = -1, tag = -1, error = -1;
    MPI_Status_set_elements_c(&status, MPI_BYTE, many);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Status_set_source(&status, 4);
    MPI_Status_set_tag(&status, 5);
    MPI_Status_set_error(&status, MPI_ERR_IO);
    MPI_Status_get_source(&status, &source);
    MPI_Status_get_tag(&status, &tag);
    MPI_Status_get_error(&status, &error);
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    CHECK(source == 4 && tag == 5 && error == MPI_ERR_IO && count == many && was_cancelled(&status));
    CHECK_STATUS(status, 4, 5, MPI_UNDEFINED);
}

RUN_CASES(CASE(isendrecv), CASE(an_automatic_buffer_is_flushed_once_the_receiver_comes),
          CASE(a_communicator_s_buffer_comes_first), CASE(looking_leaves_requests_as_they_are),
          CASE(status_fields_are_independent))
