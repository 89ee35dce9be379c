/* The names that MPI-3 removed, which old programs still call. */
#include "check.h"

static void check_bounds(MPI_Datatype type, MPI_Aint lower, MPI_Aint upper) {
    MPI_Aint lb = -1, ub = -1, extent = -1;
    MPI_Type_lb(type, &lb);
    MPI_Type_ub(type, &ub);
    MPI_Type_extent(type, &extent);
    CHECK(lb == lower && ub == upper && extent == upper - lower);
    MPI_Type_free(&type);
}

static void address_and_struct(void) {
    struct {
        int id;
        double mass;
    } body = {rank, rank + 0.5};
    MPI_Aint addresses[2];
    MPI_Datatype type, members[] = {MPI_INT, MPI_DOUBLE};
    int lengths[] = {1, 1};
    MPI_Address(&body.id, &addresses[0]);
    MPI_Address(&body.mass, &addresses[1]);
    MPI_Type_struct(2, lengths, addresses, members, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    __asm__ volatile("" : : "r"(&body) : "memory");
    CHECK(body.id == 1 - rank && body.mass == 1.5 - rank);
    MPI_Type_free(&type);
}

static void byte_strides_and_bounds(void) {
    MPI_Datatype type;
    MPI_Type_hvector(3, 1, 16, MPI_INT32_T, &type);
    check_bounds(type, 0, 36);
    int lengths[] = {1, 2};
    MPI_Aint offsets[] = {8, 40};
    MPI_Type_hindexed(2, lengths, offsets, MPI_INT32_T, &type);
    check_bounds(type, 8, 48);
}

static int calls;

static void count_call(MPI_Comm *comm, int *code, ...) {
    calls += *comm == WORLD && class_of(*code) == MPI_ERR_RANK;
}

static void error_handlers(void) {
    MPI_Handler_function *function = count_call;
    MPI_Errhandler made, got;
    MPI_Errhandler_create(function, &made);
    MPI_Errhandler_set(WORLD, made);
    MPI_Errhandler_get(WORLD, &got);
    CHECK(got == made);
    MPI_Send(NULL, 0, MPI_INT, 99, 0, WORLD);
    CHECK_EQ(calls, 1);
    MPI_Errhandler_free(&made);
    MPI_Errhandler_free(&got);
}

RUN_CASES(CASE(address_and_struct), CASE(byte_strides_and_bounds), CASE(error_handlers))
