/* Bad input to the datatype, packing and operation functions. */
#include "types.h"

#include <float.h>
#include <limits.h>
#include <stddef.h>

/* The message must also name what was wrong. */
#define REFUSED(call, class, words)                                              \
    do {                                                                         \
        char text_[MPI_MAX_ERROR_STRING];                                        \
        int code_ = (call), length_;                                             \
        CONTEXT("%.150s", #call);                                                \
        CHECK_CLASS(code_, class);                                               \
        MPI_Error_string(code_, text_, &length_);                                \
        if (!strstr(text_, words)) FAIL("\"%s\" lacks \"%s\"", text_, words);    \
    } while (0)

static void constructors(void) {
    MPI_Datatype t, huge;
    errors_return();
    REFUSED(MPI_Type_contiguous(-1, MPI_INT, &t), MPI_ERR_COUNT, "count");
    REFUSED(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &t), MPI_ERR_TYPE, "oldtype");
    REFUSED(MPI_Type_contiguous(1, MPI_INT, NULL), MPI_ERR_ARG, "newtype");
    REFUSED(MPI_Type_vector(1, -2, 1, MPI_INT, &t), MPI_ERR_COUNT, "blocklength");
    REFUSED(MPI_Type_indexed(2, INTS(1, -3), INTS(0, 1), MPI_INT, &t), MPI_ERR_COUNT, "index 1, array_of_blocklengths");
    REFUSED(MPI_Type_indexed(1, INTS(1), NULL, MPI_INT, &t), MPI_ERR_ARG, "array_of_displacements");
    REFUSED(MPI_Type_create_struct(2, INTS(1, 1), AINTS(0, 8), TYPES(MPI_INT, MPI_DATATYPE_NULL), &t),
            MPI_ERR_TYPE, "index 1, array_of_types");
    MPI_Type_contiguous_c(1L << 59, MPI_DOUBLE, &huge);
    REFUSED(MPI_Type_contiguous(2, huge, &t), MPI_ERR_COUNT, "63 bits");
    MPI_Type_free(&huge);

    REFUSED(MPI_Type_create_subarray(1, INTS(4), INTS(5), INTS(0), MPI_ORDER_C, MPI_INT, &t), MPI_ERR_ARG,
            "array_of_subsizes[0]");
    REFUSED(MPI_Type_create_subarray(1, INTS(4), INTS(2), INTS(3), MPI_ORDER_C, MPI_INT, &t), MPI_ERR_ARG,
            "array_of_starts[0]");
    REFUSED(MPI_Type_create_subarray(1, INTS(4), INTS(2), INTS(0), -7, MPI_INT, &t), MPI_ERR_ARG, "order");
    int block = MPI_DISTRIBUTE_BLOCK;
    REFUSED(MPI_Type_create_darray(2, 0, 1, INTS(9), &block, INTS(4), INTS(2), MPI_ORDER_C, MPI_INT, &t),
            MPI_ERR_ARG, "array_of_dargs[0]");
    REFUSED(MPI_Type_create_darray(2, 0, 1, INTS(9), &block, INTS(5), INTS(3), MPI_ORDER_C, MPI_INT, &t),
            MPI_ERR_ARG, "array_of_psizes");
    REFUSED(MPI_Type_create_darray(2, 0, 1, INTS(9), INTS(-7), INTS(5), INTS(2), MPI_ORDER_C, MPI_INT, &t),
            MPI_ERR_ARG, "array_of_distribs[0]");
    REFUSED(MPI_Type_create_f90_real(99, 1, &t), MPI_ERR_ARG, "p is 99");
    REFUSED(MPI_Type_match_size(MPI_TYPECLASS_REAL, 3, &t), MPI_ERR_ARG, "size");
}

static void handles(void) {
    MPI_Datatype type = MPI_INT, stale;
    int n, data[8];
    errors_return();
    REFUSED(MPI_Type_free(&type), MPI_ERR_TYPE, "predefined");
    MPI_Type_create_f90_integer(4, &type);
    REFUSED(MPI_Type_free(&type), MPI_ERR_TYPE, "predefined");
    REFUSED(MPI_Type_get_contents(MPI_INT, 0, 0, 0, NULL, NULL, NULL), MPI_ERR_TYPE, "predefined");

    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    REFUSED(MPI_Send(data, 1, type, MPI_PROC_NULL, 0, WORLD), MPI_ERR_TYPE, "commit");
    REFUSED(MPI_Type_get_contents(type, 2, 0, 1, data, NULL, &stale), MPI_ERR_ARG, "max_integers");
    stale = type;
    MPI_Type_free(&type);
    REFUSED(MPI_Type_size(stale, &n), MPI_ERR_TYPE, "datatype");
    REFUSED(MPI_Type_commit(&type), MPI_ERR_TYPE, "datatype");

    MPI_Type_contiguous_c(2, MPI_INT, &type);
    REFUSED(MPI_Type_get_envelope(type, &n, &n, &n, &n), MPI_ERR_TYPE, "MPI_Type_get_envelope_c");
    MPI_Type_free(&type);
}

static void packing(void) {
    unsigned char *packed = new_blank(8);
    int data[2] = {1, 2}, position = 4, size;
    MPI_Aint at = 0;
    errors_return();
    REFUSED(MPI_Pack(data, 2, MPI_INT, packed, 8, &position, WORLD), MPI_ERR_TRUNCATE, "outsize");
    REFUSED(MPI_Unpack(packed, 8, &position, data, 2, MPI_INT, WORLD), MPI_ERR_TRUNCATE, "insize");
    CHECK(position == 4 && data[0] == 1);
    position = -1;
    REFUSED(MPI_Pack(data, 1, MPI_INT, packed, 8, &position, WORLD), MPI_ERR_COUNT, "position");
    REFUSED(MPI_Pack_external("external32", data, 2, MPI_INT, packed, 7, &at), MPI_ERR_TRUNCATE, "outsize");
    REFUSED(MPI_Pack_external("xdr", data, 1, MPI_INT, packed, 8, &at), MPI_ERR_UNSUPPORTED_DATAREP, "xdr");
    CHECK_BLANK(packed, 8 + GUARD_BYTES);
    MPI_Pack_size(INT_MAX, MPI_INT, WORLD, &size);
    CHECK_EQ(size, MPI_UNDEFINED);
    free(packed);
}

static int pack_one(const void *value, MPI_Datatype type) {
    char packed[8];
    MPI_Aint at = 0;
    int code = MPI_Pack_external("external32", value, 1, type, packed, sizeof packed, &at);
    CHECK((at == 0) == (code != MPI_SUCCESS));
    return code;
}

static void narrowing(void) {
    struct { long value; int index; } pair = {INT_MAX + 1L, 0};
    errors_return();
    CHECK_EQ(pack_one(&(long){INT_MAX}, MPI_LONG), MPI_SUCCESS);
    CHECK_EQ(pack_one(&(long){INT_MIN}, MPI_LONG), MPI_SUCCESS);
    CHECK_EQ(pack_one(&(unsigned long){UINT_MAX}, MPI_UNSIGNED_LONG), MPI_SUCCESS);
    CHECK_EQ(pack_one(&(wchar_t){0xffff}, MPI_WCHAR), MPI_SUCCESS);
    REFUSED(pack_one(&(long){INT_MAX + 1L}, MPI_LONG), MPI_ERR_CONVERSION, "2147483648");
    REFUSED(pack_one(&(long){INT_MIN - 1L}, MPI_LONG), MPI_ERR_CONVERSION, "MPI_INT64_T");
    REFUSED(pack_one(&(unsigned long){UINT_MAX + 1UL}, MPI_UNSIGNED_LONG), MPI_ERR_CONVERSION, "MPI_UINT64_T");
    REFUSED(pack_one(&(wchar_t){0x10000}, MPI_WCHAR), MPI_ERR_CONVERSION, "MPI_WCHAR");
    REFUSED(pack_one(&(wchar_t){-1}, MPI_WCHAR), MPI_ERR_CONVERSION, "MPI_WCHAR");
    REFUSED(pack_one(&pair, MPI_LONG_INT), MPI_ERR_CONVERSION, "MPI_LONG");

    unsigned char infinity[16] = {0x7f, 0xff}, largest[16];
    long double value;
    MPI_Aint at = 0;
    CHECK_EQ(MPI_Unpack_external("external32", infinity, 16, &at, &value, 1, MPI_LONG_DOUBLE), MPI_SUCCESS);
    memset(largest, 0xff, 16);
    largest[1] = 0xfe, at = 0;
    CHECK_CLASS(MPI_Unpack_external("external32", largest, 16, &at, &value, 1, MPI_LONG_DOUBLE),
                LDBL_MANT_DIG < 113 ? MPI_ERR_CONVERSION : MPI_SUCCESS);
}

static void operations(void) {
    MPI_Datatype particle = particle_type();
    struct particle a = {0}, b = {0};
    MPI_Op op = MPI_SUM;
    errors_return();
    REFUSED(MPI_Reduce_local(&a, &b, 1, MPI_DOUBLE, MPI_BAND), MPI_ERR_OP, "MPI_BAND is not defined on MPI_DOUBLE");
    REFUSED(MPI_Reduce_local(&a, &b, 1, particle, MPI_SUM), MPI_ERR_OP, "MPI_Op_create");
    REFUSED(MPI_Reduce_local(&a, &b, 1, MPI_INT, MPI_OP_NULL), MPI_ERR_OP, "op");
    REFUSED(MPI_Reduce_local(&a, &b, 1, MPI_INT, MPI_REPLACE), MPI_ERR_OP, "MPI_REPLACE");
    REFUSED(MPI_Reduce_local(&a, &a, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER, "inoutbuf");
    REFUSED(MPI_Reduce_local(MPI_IN_PLACE, &a, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER, "inbuf");
    REFUSED(MPI_Op_free(&op), MPI_ERR_OP, "predefined");
    REFUSED(MPI_Op_create(NULL, 1, &op), MPI_ERR_ARG, "user_fn");
    MPI_Type_free(&particle);
}

RUN_CASES(CASE(constructors), CASE(handles), CASE(packing), CASE(narrowing), CASE(operations))
