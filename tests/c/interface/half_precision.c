/* Sums of 16-bit reals, with the extension types of whichever header this is built with. */
#include "check.h"

static void sums(MPI_Datatype type, const char *name, uint16_t one_and_a_half, uint16_t three) {
    char found[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Datatype copy;
    uint16_t sum = one_and_a_half;
    MPI_Type_get_name(type, found, &length);
    CHECK_TEXT(found, name);
    MPI_Type_dup(type, &copy);
    MPI_Reduce_local(&one_and_a_half, &sum, 1, copy, MPI_SUM);
    CHECK_EQ(sum, three);
    MPI_Type_free(&copy);
}

int main(void) {
    start();
    sums(MPI_REAL2, "MPI_REAL2", 0x3e00, 0x4200);
#ifdef MPIX_C_FLOAT16
    sums(MPIX_C_FLOAT16, "MPIX_C_FLOAT16", 0x3e00, 0x4200);
    sums(MPIX_BFLOAT16, "MPIX_BFLOAT16", 0x3fc0, 0x4040);
#endif
    return finish();
}
