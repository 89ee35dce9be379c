/* What each call tells the survivors of the last of four ranks, which aborts alone. */
#include "recovery.h"

enum { VICTIM = 3 };
static MPI_Comm comm;

static void check_is_victim(MPI_Group group) {
    MPI_Group all;
    int size, found;
    MPI_Comm_group(comm, &all);
    MPI_Group_size(group, &size);
    CHECK_EQ(size, 1);
    MPI_Group_translate_ranks(group, 1, (int[]){0}, all, &found);
    CHECK_EQ(found, VICTIM);
    MPI_Group_free(&all), MPI_Group_free(&group);
}

/* The first request's sender is alive, and the wait does not wait for it. */
static void lose_the_victim(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(NULL, 0, MPI_INT, rank, 0, comm, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_INT, VICTIM, 0, comm, &requests[1]);
    CHECK_RAISES(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS, comm);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && statuses[1].MPI_ERROR == MPIX_ERR_PROC_FAILED);
    MPI_Send(NULL, 0, MPI_INT, rank, 0, comm);
    CHECK_EQ(MPI_Waitall(2, requests, statuses), MPI_SUCCESS);
}

static void calls_fail(void) {
    MPI_Request request;
    MPI_Comm made;
    int flag = ~(1 << rank);
    CHECK_RAISES(MPI_Ssend(NULL, 0, MPI_INT, VICTIM, 0, comm), MPIX_ERR_PROC_FAILED, comm);
    CHECK_RAISES(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED, comm);
    CHECK_EQ(MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm), MPI_SUCCESS);
    CHECK_RAISES(MPI_Barrier(comm), MPIX_ERR_PROC_FAILED, comm);
    CHECK_RAISES(MPI_Comm_split(comm, 0, 0, &made), MPIX_ERR_PROC_FAILED, comm);
    CHECK_RAISES(MPIX_Comm_agree(comm, &flag), MPIX_ERR_PROC_FAILED, comm);
    CHECK_EQ(flag, ~7);
    flag = ~(2 << rank);
    MPIX_Comm_iagree(comm, &flag, &request);
    CHECK_RAISES(MPI_Wait(&request, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED, comm);
    CHECK_EQ(flag, ~14);
}

/* A receive from any source stays active through every kind of wait, until the death is acknowledged. */
static void pending_receive(void) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    MPI_Group group;
    int number = -1, flag = 1, index = -1, count = -1;
    MPI_Irecv(&number, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &requests[1]);
    MPI_Request given = requests[1];
    CHECK_RAISES(MPI_Wait(&requests[1], statuses), MPIX_ERR_PROC_FAILED_PENDING, comm);
    CHECK_RAISES(MPI_Test(&requests[1], &flag, statuses), MPIX_ERR_PROC_FAILED_PENDING, comm);
    CHECK_EQ(flag, 0);
    CHECK_RAISES(MPI_Waitany(2, requests, &index, statuses), MPIX_ERR_PROC_FAILED_PENDING, comm);
    CHECK_EQ(index, 1);
    CHECK_RAISES(MPI_Testany(2, requests, &index, &flag, statuses), MPIX_ERR_PROC_FAILED_PENDING, comm);
    CHECK(index == 1 && flag == 0);
    CHECK_RAISES(MPI_Waitsome(2, requests, &count, &index, statuses), MPI_ERR_IN_STATUS, comm);
    CHECK(count == 1 && index == 1 && statuses[0].MPI_ERROR == MPIX_ERR_PROC_FAILED_PENDING);
    CHECK_RAISES(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS, comm);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPIX_ERR_PROC_FAILED_PENDING);
    CHECK_RAISES(MPI_Testall(2, requests, &flag, statuses), MPI_ERR_IN_STATUS, comm);
    CHECK(flag == 0 && requests[1] == given);

    MPIX_Comm_get_failed(comm, &group);
    check_is_victim(group);
    MPIX_Comm_ack_failed(comm, 0, &count);
    MPIX_Comm_failure_get_acked(comm, &group);
    CHECK(count == 0 && group == MPI_GROUP_EMPTY);
    if (rank == 0) MPIX_Comm_failure_ack(comm);
    MPIX_Comm_ack_failed(comm, rank, &count);
    MPIX_Comm_failure_get_acked(comm, &group);
    CHECK_EQ(count, 1);
    check_is_victim(group);

    CHECK(MPI_Test(&requests[1], &flag, statuses) == MPI_SUCCESS && flag == 0);
    CHECK_EQ(MPIX_Comm_agree(comm, &flag), MPI_SUCCESS);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % VICTIM, 0, comm);
    CHECK_EQ(MPI_Wait(&requests[1], statuses), MPI_SUCCESS);
    CHECK(number == (rank + 2) % VICTIM && statuses[0].MPI_SOURCE == number);
}

int main(void) {
    MPI_Win window;
    int *memory;
    start();
    comm = noting_copy(WORLD);
    MPI_Comm spare = noting_copy(WORLD);
    MPI_Win_allocate(sizeof *memory, 1, MPI_INFO_NULL, comm, &memory, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    barrier_outside_mpi();
    if (rank == VICTIM) {
        usleep(20000);
        printf("last words\n");
        MPI_Abort(MPI_COMM_SELF, 7);
    }
    lose_the_victim();
    calls_fail();
    pending_receive();
    handled = 0;
    CHECK_EQ(MPI_Win_fence(0, window), MPIX_ERR_PROC_FAILED);
    CHECK(MPI_Win_free(&window) == MPI_SUCCESS && handled == 0);
    check_both_shrinks(comm, VICTIM);
    CHECK(MPI_Comm_free(&comm) == MPI_SUCCESS && MPI_Comm_disconnect(&spare) == MPI_SUCCESS);
    CHECK(comm == MPI_COMM_NULL && spare == MPI_COMM_NULL);
    return finish();
}
