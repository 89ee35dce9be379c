/* A profiler that wraps functions sees each of the program's calls once, and none of the library's own. */
#include "check.h"

static int sends, receives;

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buffer, count, type, to, tag, comm);
}

int MPI_Irecv(void *buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request *request) {
    receives++;
    return PMPI_Irecv(buffer, count, type, from, tag, comm, request);
}

static void wrappers_see_only_the_programs_calls(void) {
    int in = -1;
    MPI_Request request;
    MPI_Irecv(&in, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(&in, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(in, rank);
    MPI_Bcast(&in, 1, MPI_INT, 0, WORLD);
    CHECK(sends == 1 && receives == 1);
}

RUN_CASES(CASE(wrappers_see_only_the_programs_calls))
