/* The calls of fault tolerance in a job where no one dies, on three or more ranks. */
#include "recovery.h"

static void constants(void) {
    int *is_on, found, length, classes[] = {MPIX_ERR_PROC_FAILED, MPIX_ERR_PROC_FAILED_PENDING, MPIX_ERR_REVOKED};
    const char *names[] = {"(MPIX_ERR_PROC_FAILED)", "(MPIX_ERR_PROC_FAILED_PENDING)", "(MPIX_ERR_REVOKED)"};
    MPI_Comm_get_attr(WORLD, MPIX_FT, &is_on, &found);
    CHECK(found && *is_on == !strcmp(getenv("FERRY_FAULT_TOLERANCE"), "on"));
    for (int i = 0; i < LENGTH(classes); i++) {
        char text[MPI_MAX_ERROR_STRING];
        CHECK_CLASS(classes[i], classes[i]);
        MPI_Error_string(classes[i], text, &length);
        CHECK(strstr(text, names[i]));
    }
}

static void no_one_has_failed(void) {
    MPI_Group failed, acknowledged;
    int count = -1;
    MPIX_Comm_get_failed(WORLD, &failed);
    PMPIX_Comm_failure_ack(WORLD);
    MPIX_Comm_failure_get_acked(WORLD, &acknowledged);
    MPIX_Comm_ack_failed(WORLD, ranks, &count);
    CHECK(failed == MPI_GROUP_EMPTY && acknowledged == MPI_GROUP_EMPTY && count == 0);
}

static void agreement(void) {
    MPI_Request request;
    int flag = ~(1 << rank), done = 0;
    MPIX_Comm_agree(WORLD, &flag);
    CHECK_EQ(flag, -(1 << ranks));
    flag = ~(2 << rank);
    MPIX_Comm_iagree(WORLD, &flag, &request);
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK_EQ(flag, 1 - (2 << ranks));
}

/* Each side gets the other's flag. */
static void intercommunicator(void) {
    MPI_Comm half, both, shrunk;
    int flag = rank == 0 ? 5 : 6, comparison;
    MPI_Comm_split(WORLD, rank == 0, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 0, 0, &both);
    MPIX_Comm_agree(both, &flag);
    CHECK_EQ(flag, rank == 0 ? 6 : 5);
    MPIX_Comm_shrink(both, &shrunk);
    MPI_Comm_compare(both, shrunk, &comparison);
    CHECK_EQ(comparison, MPI_CONGRUENT);
    if (rank == 0) MPIX_Comm_revoke(both);
    CHECK_EQ(MPI_Comm_disconnect(&both), MPI_SUCCESS);
    CHECK(both == MPI_COMM_NULL);
    MPI_Comm_free(&shrunk), MPI_Comm_free(&half);
}

static void every_call_fails(void) {
    MPI_Comm comm = noting_copy(WORLD), made;
    MPI_Request request;
    MPI_Win window;
    int flag = -1, number = 0;
    MPIX_Comm_is_revoked(comm, &flag);
    CHECK_EQ(flag, 0);
    MPI_Barrier(WORLD);
    if (rank == 0) MPIX_Comm_revoke(comm);
    if (rank == 1) CHECK_RAISES(MPI_Recv(&number, 1, MPI_INT, 2, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED, comm);
    while (!flag) MPIX_Comm_is_revoked(comm, &flag);

    CHECK_RAISES(MPI_Send(&number, 1, MPI_INT, 0, 0, comm), MPIX_ERR_REVOKED, comm);
    CHECK_RAISES(MPI_Send(&number, 1, MPI_INT, MPI_PROC_NULL, 0, comm), MPIX_ERR_REVOKED, comm);
    CHECK_RAISES(MPI_Recv(&number, 1, MPI_INT, MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED, comm);
    CHECK_RAISES(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &flag, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED, comm);
    CHECK_RAISES(MPI_Barrier(comm), MPIX_ERR_REVOKED, comm);
    CHECK_RAISES(MPI_Comm_dup(comm, &made), MPIX_ERR_REVOKED, comm);
    CHECK_RAISES(MPI_Comm_split(comm, 0, 0, &made), MPIX_ERR_REVOKED, comm);
    CHECK_RAISES(MPI_Win_create(&number, sizeof number, 1, MPI_INFO_NULL, comm, &window), MPIX_ERR_REVOKED, comm);
    MPI_Ibcast(&number, 1, MPI_INT, 0, comm, &request);
    CHECK_RAISES(MPI_Wait(&request, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED, comm);

    flag = 3;
    CHECK(MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS && flag == 3);
    check_both_shrinks(comm, ranks);
    CHECK_EQ(MPI_Comm_free(&comm), MPI_SUCCESS);
}

/* The requests before and after the revoked one never end by themselves. */
static void all_of_many(int by_tests) {
    enum { MANY = 2000, SENT = 7, REVOKED = MANY / 2 };
    static MPI_Request requests[MANY];
    static MPI_Status statuses[MANY];
    MPI_Comm comm = noting_copy(WORLD);
    int flag = 0, code = 0;
    for (int i = 0; i < MANY; i++)
        if (i == SENT) MPI_Isend(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[i]);
        else MPI_Irecv(NULL, 0, MPI_INT, rank, 0, i == REVOKED ? comm : WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    if (rank == 0) usleep(20000), MPIX_Comm_revoke(comm);

    handled = 0;
    if (!by_tests) code = MPI_Waitall(MANY, requests, statuses);
    while (!code && !flag) code = MPI_Testall(MANY, requests, &flag, statuses);
    CHECK(code == MPI_ERR_IN_STATUS && !flag && handled == 1 && handled_comm == comm);
    for (int i = 0; i < MANY; i++) {
        CHECK_EQ(statuses[i].MPI_ERROR, i == SENT ? MPI_SUCCESS : i == REVOKED ? MPIX_ERR_REVOKED : MPI_ERR_PENDING);
        CHECK_EQ(requests[i] == MPI_REQUEST_NULL, i == SENT || i == REVOKED);
        if (requests[i] != MPI_REQUEST_NULL) MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD);
    }
    CHECK_EQ(MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    MPI_Comm_free(&comm);
}

static void waitall_gives_up(void) { all_of_many(0); }
static void testall_gives_up(void) { all_of_many(1); }

/* The first wait begins before anything has failed, and the last after. */
RUN_CASES(CASE(waitall_gives_up), CASE(constants), CASE(no_one_has_failed), CASE(agreement), CASE(intercommunicator),
          CASE(every_call_fails), CASE(testall_gives_up), CASE(waitall_gives_up))
