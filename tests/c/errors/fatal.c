/* fatal MISTAKE: rank 1 makes it under the default error handler. */
#include "check.h"

static int is(const char *mistake, const char *name) { return !strcmp(mistake, name); }

static void make(const char *mistake) {
    int values[3] = {0};
    MPI_Request request;
    if (is(mistake, "rank")) MPI_Send(values, 1, MPI_INT, 99, 0, WORLD);
    if (is(mistake, "tag")) MPI_Isend(values, 1, MPI_INT, 0, -77, WORLD, &request);
    if (is(mistake, "count")) MPI_Recv(values, -55, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (is(mistake, "type")) MPI_Send(values, 1, MPI_DATATYPE_NULL, 0, 0, WORLD);
    if (is(mistake, "handle")) MPI_Barrier((MPI_Comm)0xbad0bad);
    if (is(mistake, "truncation"))
        MPI_Sendrecv(values, 2, MPI_INT, 1, 0, values + 2, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    if (is(mistake, "second_init")) MPI_Init(NULL, NULL);
    if (is(mistake, "errors_abort")) {
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ABORT);
        MPI_Send(values, 1, MPI_INT, 99, 0, WORLD);
    }
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    if (is(argv[1], "before_init")) MPI_Comm_rank(WORLD, &rank);
    start();
    if (rank == 1) make(argv[1]);
    MPI_Barrier(WORLD);
    finish();
    if (is(argv[1], "after_finalize")) MPI_Barrier(WORLD);
}
