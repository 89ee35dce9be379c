/* Collectives whose counts or datatypes ask for more scratch than any machine has. */
#include "check.h"

static void never_called(void *in, void *inout, int *count, MPI_Datatype *type) { FAIL("nothing can be combined"); }

/* 2^60 bytes, which are all the same int. */
static MPI_Datatype repeated_int(void) {
    MPI_Datatype type;
    MPI_Type_vector_c(1L << 58, 1, 0, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void check_that_collectives_still_work(void) {
    int one = 1, sum;
    CHECK_EQ(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    CHECK_EQ(sum, ranks);
}

static void too_much_data(void) {
    MPI_Datatype type = repeated_int();
    MPI_Request request;
    int in = 1, out[64];
    errors_return();
    CHECK_CLASS(MPI_Allreduce(&in, out, 1, type, MPI_SUM, WORLD), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Reduce(&in, out, 1, type, MPI_SUM, 0, WORLD), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Scan(&in, out, 1, type, MPI_SUM, WORLD), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Reduce_scatter_block(&in, out, 1, type, MPI_SUM, WORLD), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Allgather(&in, 1, type, out, 1, type, WORLD), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Reduce_local(&in, out, 1, type, MPI_SUM), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Sendrecv_replace(out, 1, type, rank, 0, rank, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_NO_MEM);
    MPI_Iallreduce(&in, out, 1, type, MPI_SUM, WORLD, &request);
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NO_MEM);
    check_that_collectives_still_work();
    MPI_Type_free(&type);
}

static void blocks_whose_sum_overflows(void) {
    MPI_Datatype type = repeated_int();
    int out[64], counts[] = {7, 7, 7}, places[] = {0, 7, 14};
    errors_return();
    CHECK_CLASS(MPI_Allgatherv(MPI_IN_PLACE, 0, type, out, counts, places, type, WORLD), MPI_ERR_NO_MEM);
    MPI_Type_free(&type);
}

static void none_of_a_huge_item(void) {
    MPI_Datatype type = repeated_int();
    MPI_Op op;
    int in, out;
    MPI_Op_create(never_called, 1, &op);
    CHECK_EQ(MPI_Reduce_scatter_block(&in, &out, 0, type, op, WORLD), MPI_SUCCESS);
    CHECK_EQ(MPI_Allreduce(&in, &out, 0, type, op, WORLD), MPI_SUCCESS);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

/* A user's function takes items as they lie, and no copy can span from the static data to the stack. */
static void an_item_that_spans_the_address_space(void) {
    static int low;
    int high = 0;
    MPI_Aint places[2];
    MPI_Datatype type;
    MPI_Op op;
    MPI_Get_address(&low, &places[0]);
    MPI_Get_address(&high, &places[1]);
    MPI_Type_create_hindexed_block(2, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(never_called, 1, &op);
    errors_return();
    if (labs(places[1] - places[0]) > 1L << 45)
        CHECK_CLASS(MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 1, type, op, WORLD), MPI_ERR_NO_MEM);
    else printf("skipped: the stack is too near the static data\n");
    check_that_collectives_still_work();
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

RUN_CASES(CASE(too_much_data), CASE(blocks_whose_sum_overflows), CASE(none_of_a_huge_item),
          CASE(an_item_that_spans_the_address_space))
