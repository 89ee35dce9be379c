/* What only Open MPI's headers have, on two or more ranks. */
#include "check.h"

#include <mpi-ext.h>

static void check_size(MPI_Datatype type, int expected) {
    int size;
    MPI_Type_size(type, &size);
    CHECK(size == expected && MPI_Type_f2c(MPI_Type_c2f(type)) == type);
}

static int size_of_split(int kind) {
    MPI_Comm part;
    int size;
    MPI_Comm_split_type(MPI_COMM_WORLD, kind, 0, MPI_INFO_NULL, &part);
    MPI_Comm_size(part, &size);
    MPI_Comm_free(&part);
    return size;
}

#if OMPI_MAJOR_VERSION < 5
#define MPI_Allreduce_init MPIX_Allreduce_init
#endif

int main(void) {
    int rank, ranks, total;
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    MPI_Allreduce_init(&ranks, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    CHECK(total == ranks * ranks);

    check_size(MPI_2COMPLEX, 16);
    check_size(MPI_2DOUBLE_COMPLEX, 32);
    CHECK(MPI_Type_c2f(MPI_2COMPLEX) == 26);
#if OMPI_MAJOR_VERSION >= 5
    check_size(MPIX_SHORT_FLOAT, 2);
    check_size(MPIX_C_SHORT_FLOAT_COMPLEX, 4);
    check_size(MPIX_CXX_SHORT_FLOAT_COMPLEX, 4);
#endif

    /* A part never has more ranks than one that contains it. */
    int kinds[] = {OMPI_COMM_TYPE_HWTHREAD, OMPI_COMM_TYPE_L1CACHE, OMPI_COMM_TYPE_CORE, OMPI_COMM_TYPE_SOCKET};
    for (int at = 1; at < 4; at++) CHECK(size_of_split(kinds[at - 1]) <= size_of_split(kinds[at]));
    for (int kind = OMPI_COMM_TYPE_HWTHREAD; kind <= OMPI_COMM_TYPE_CLUSTER; kind++)
        CHECK(size_of_split(kind) >= (kind < OMPI_COMM_TYPE_BOARD ? 1 : ranks));

    if (rank == 0) puts("passed");
    MPI_Finalize();
}
