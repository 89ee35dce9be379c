/* Bad input gets the standard's class, and a message that names the argument. Run on three ranks. */
#include "check.h"

static int out[16], in[16];

static void check_error(int code, int class, const char *words) {
    char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    if (class_of(code) != class || !strstr(message, words)) FAIL("\"%s\" is not class %d with \"%s\"", message, class, words);
}

/* Every rank makes the same mistake, so none starts the collective. */
static void arguments(void) {
    int ones[] = {1, 1, 1}, places[] = {0, 1, 2}, negative[] = {1, -1, 1};
    MPI_Datatype loose;
    MPI_Request request;
    errors_return();
    MPI_Type_contiguous(2, MPI_INT, &loose);
    check_error(MPI_Bcast(out, 1, MPI_INT, ranks, WORLD), MPI_ERR_ROOT, "root is 3");
    check_error(MPI_Ireduce(out, in, 1, MPI_INT, MPI_SUM, MPI_ROOT, WORLD, &request), MPI_ERR_ROOT, "root");
    check_error(MPI_Bcast(out, 1, loose, 0, WORLD), MPI_ERR_TYPE, "not committed");
    check_error(MPI_Allreduce(out, in, 1, MPI_FLOAT, MPI_BAND, WORLD), MPI_ERR_OP, "MPI_BAND");
    check_error(MPI_Scan(out, in, 1, MPI_INT, MPI_REPLACE, WORLD), MPI_ERR_OP, "MPI_REPLACE");
    check_error(MPI_Allreduce(out, in, -1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT, "count is -1");
    check_error(MPI_Allgatherv(out, 1, MPI_INT, in, negative, places, MPI_INT, WORLD), MPI_ERR_COUNT, "recvcounts");
    check_error(MPI_Allreduce_c(out, in, 1L << 62, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT, "overflows");
    check_error(MPI_Alltoall_c(out, 1L << 60, MPI_INT, in, 1L << 60, MPI_INT, WORLD), MPI_ERR_COUNT, "overflows");
    check_error(MPI_Reduce_scatter_block_c(out, in, 1L << 60, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT, "overflows");
    check_error(MPI_Allreduce(out, NULL, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER, "recvbuf is NULL");
    check_error(MPI_Allreduce(out, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER, "recvbuf");
    check_error(MPI_Gather(MPI_IN_PLACE, 1, MPI_INT, in, 1, MPI_INT, (rank + 1) % ranks, WORLD), MPI_ERR_BUFFER, "sendbuf");
    check_error(MPI_Allreduce(in, in, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    check_error(MPI_Allgather(in + 2 * rank, 1, MPI_INT, in, 2, MPI_INT, WORLD), MPI_ERR_BUFFER, "sendbuf and recvbuf");
    check_error(MPI_Scatter(in, 1, MPI_INT, in, 2, MPI_INT, rank, WORLD), MPI_ERR_BUFFER, "sendbuf and recvbuf");
    check_error(MPI_Alltoallv(in, ones, places, MPI_INT, in, ones, places, MPI_INT, WORLD), MPI_ERR_BUFFER, "sendbuf and recvbuf");
    MPI_Type_free(&loose);
}

static void wrong_kind_of_communicator(void) {
    MPI_Comm group, both;
    errors_return();
    MPI_Comm_split(WORLD, rank == 0, rank, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == 0, 0, &both);
    MPI_Comm_set_errhandler(both, MPI_ERRORS_RETURN);
    check_error(MPI_Scan(out, in, 1, MPI_INT, MPI_SUM, both), MPI_ERR_COMM, "intercommunicator");
    check_error(MPI_Allreduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, both), MPI_ERR_BUFFER, "intercommunicator");
    check_error(MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD), MPI_ERR_TOPOLOGY, "topology");
    MPI_Comm_free(&both);
    MPI_Comm_free(&group);
}

static void arguments_that_mean_nothing_are_not_checked(void) {
    int sum = -1, one = 1;
    MPI_Gatherv(out, 0, MPI_INT, NULL, rank ? NULL : (int[3]){0}, rank ? NULL : (int[3]){0}, rank ? MPI_DATATYPE_NULL : MPI_INT, 0, WORLD);
    MPI_Scatter(rank ? NULL : out, rank ? -1 : 1, rank ? MPI_DATATYPE_NULL : MPI_INT, in, 1, MPI_INT, 0, WORLD);
    MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD);
    MPI_Exscan(&one, rank ? &sum : NULL, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(sum, rank ? rank : -1);
}

/* Later rounds work in shared memory. Nothing is written past the end, and the next collective works. */
static void long_messages(void) {
    errors_return();
    for (int round = 0; round < 8; round++) {
        int data[2] = {rank, rank}, counts[] = {1, 1, 1}, places[] = {0, 2, 4}, sum;
        MPI_Request request;
        int code = MPI_Bcast(data, rank == 2 ? 1 : 2, MPI_INT, 0, WORLD);
        if (rank == 2) check_error(code, MPI_ERR_TRUNCATE, "rank 0 gave");
        CHECK(data[0] == 0 && data[1] == (rank == 2 ? 2 : 0));

        in[3] = -1;
        code = MPI_Gatherv(data, rank == 1 ? 2 : 1, MPI_INT, in, counts, places, MPI_INT, 0, WORLD);
        if (rank == 0) check_error(code, MPI_ERR_TRUNCATE, "rank 1 gave");
        CHECK_EQ(in[3], -1);

        MPI_Iscatter(out, 2, MPI_INT, in, rank == 1 ? 1 : 2, MPI_INT, 0, WORLD, &request);
        CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), rank == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);

        CHECK_CLASS(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
        CHECK_EQ(sum, 3);
    }
}

RUN_CASES(CASE(arguments), CASE(wrong_kind_of_communicator), CASE(arguments_that_mean_nothing_are_not_checked),
          CASE(long_messages))
