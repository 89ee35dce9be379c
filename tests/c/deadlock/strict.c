/* Mistakes that only --strict shows. Rank 2 is the one that differs. */
#include "check.h"

static int in[2], out[2];

static void call(void) {
    rank == 2 ? MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, 0, WORLD) : MPI_Bcast(in, 1, MPI_INT, 0, WORLD);
}

static void root(void) { MPI_Bcast(in, 1, MPI_INT, rank == 2 ? 2 : 0, WORLD); }

static void operation(void) { MPI_Allreduce(in, out, 1, MPI_INT, rank == 2 ? MPI_MAX : MPI_SUM, WORLD); }

static void size(void) {
    MPI_Request request;
    MPI_Ibcast(in, rank == 2 ? 2 : 1, MPI_INT, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void leftovers(void) {
    MPI_Request request;
    if (rank == 0) MPI_Isend(in, 2, MPI_INT, 1, 5, WORLD, &request), MPI_Request_free(&request);
    if (rank == 2) MPI_Irecv(in, 1, MPI_INT, 3, 6, WORLD, &request);
    if (rank == 3) MPI_Send_init(in, 1, MPI_INT, 0, 0, WORLD, &request);
    exit(finish());
}

RUN_CASES(CASE(call), CASE(root), CASE(operation), CASE(size), CASE(leftovers))
