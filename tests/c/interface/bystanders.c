/* Between two groups, the root's companions pass nothing that matters. Run on three ranks. */
#include "check.h"

static void a_reduction(void) {
    int given = 7, got = 0;
    MPI_Comm own, between;
    MPI_Comm_split(WORLD, rank == 2, 0, &own);
    MPI_Intercomm_create(own, 0, WORLD, rank == 2 ? 0 : 2, 0, &between);
    if (rank == 0) MPI_Reduce(NULL, &got, 1, MPI_INT, MPI_SUM, MPI_ROOT, between);
    if (rank == 1) MPI_Reduce(NULL, NULL, 0, MPI_DATATYPE_NULL, MPI_OP_NULL, MPI_PROC_NULL, between);
    if (rank == 2) MPI_Reduce(&given, NULL, 1, MPI_INT, MPI_SUM, 0, between);
    CHECK_EQ(got, rank == 0 ? given : 0);
    MPI_Comm_free(&between);
    MPI_Comm_free(&own);
}

RUN_CASES(CASE(a_reduction))
