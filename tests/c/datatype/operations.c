/* MPI_Reduce_local against C's own arithmetic, and user operations. */
#include "types.h"

#include <complex.h>
#include <stdbool.h>

enum { N = 75 };

#define TRY(c_type, type, op, value, result)              \
    do {                                                  \
        c_type in[N], inout[N], want[N];                  \
        CONTEXT(#op " on " #type);                        \
        for (int k = 0; k < N; k++) {                     \
            int i = k * 7 % 11;                           \
            c_type a = in[k] = (value);                   \
            i = k * 5 % 13;                               \
            c_type b = inout[k] = (value);                \
            want[k] = (result);                           \
        }                                                 \
        MPI_Reduce_local(in, inout, N, type, op);         \
        for (int k = 0; k < N; k++) CHECK(inout[k] == want[k]); \
    } while (0)

#define NUMBER(c_type, type, value)             \
    TRY(c_type, type, MPI_SUM, value, a + b);   \
    TRY(c_type, type, MPI_PROD, value, a * b)
#define REAL(c_type, type, value)                       \
    NUMBER(c_type, type, value);                        \
    TRY(c_type, type, MPI_MIN, value, a < b ? a : b);   \
    TRY(c_type, type, MPI_MAX, value, a > b ? a : b)
#define LOGICAL(c_type, type, value)            \
    TRY(c_type, type, MPI_LAND, value, a && b); \
    TRY(c_type, type, MPI_LOR, value, a || b);  \
    TRY(c_type, type, MPI_LXOR, value, !a != !b)
#define BITS(c_type, type, value)               \
    TRY(c_type, type, MPI_BAND, value, a & b);  \
    TRY(c_type, type, MPI_BOR, value, a | b);   \
    TRY(c_type, type, MPI_BXOR, value, a ^ b)
#define INTEGER(c_type, type) \
    REAL(c_type, type, i - 4); LOGICAL(c_type, type, i - 4); BITS(c_type, type, i - 4)

static void predefined(void) {
    INTEGER(signed char, MPI_SIGNED_CHAR);
    INTEGER(uint8_t, MPI_UINT8_T);
    INTEGER(short, MPI_SHORT);
    INTEGER(int, MPI_INT);
    INTEGER(unsigned, MPI_UNSIGNED);
    INTEGER(long, MPI_LONG);
    INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG);
    REAL(MPI_Aint, MPI_AINT, i - 4);
    REAL(float, MPI_FLOAT, i / 3.f - 1);
    REAL(double, MPI_DOUBLE, i / 3. - 1);
    REAL(long double, MPI_LONG_DOUBLE, i / 3.L - 1);
    NUMBER(float complex, MPI_C_FLOAT_COMPLEX, i + (3 - i) * I);
    NUMBER(double complex, MPI_C_DOUBLE_COMPLEX, i + (3 - i) * I);
    NUMBER(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, i + (3 - i) * I);
    LOGICAL(bool, MPI_C_BOOL, i % 2);
    INTEGER(unsigned char, MPI_BYTE);
}

/* Enough pairs to need several pieces, since those with padding are packed first. */
#define LOCATED(c_type, type)                                                         \
    do {                                                                              \
        static struct { c_type value; int index; } in[3000], inout[3000];             \
        CONTEXT(#type);                                                               \
        for (int largest = 0; largest < 2; largest++) {                               \
            for (int k = 0; k < LENGTH(in); k++) {                                    \
                in[k].value = k % 3, in[k].index = k % 2 ? 1 : 9;                     \
                inout[k].value = 1, inout[k].index = 5;                               \
            }                                                                         \
            MPI_Reduce_local(in, inout, LENGTH(in), type, largest ? MPI_MAXLOC : MPI_MINLOC); \
            for (int k = 0; k < LENGTH(in); k++) {                                    \
                bool first = k % 3 == 2 * largest || (k % 3 == 1 && k % 2);           \
                CHECK_EQ(inout[k].value, first ? k % 3 : 1);                          \
                CHECK_EQ(inout[k].index, first ? in[k].index : 5);                    \
            }                                                                         \
        }                                                                             \
    } while (0)

static void pairs(void) {
    LOCATED(short, MPI_SHORT_INT);
    LOCATED(int, MPI_2INT);
    LOCATED(long, MPI_LONG_INT);
    LOCATED(float, MPI_FLOAT_INT);
    LOCATED(double, MPI_DOUBLE_INT);
    LOCATED(long double, MPI_LONG_DOUBLE_INT);
}

/* Beyond the standard. */
static void predefined_on_a_derived_type(void) {
    MPI_Datatype ends;
    int inout[] = {10, 20, 30, 40, 50, 60};
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Reduce_local(INTS(1, 2, 3, 4, 5, 6), inout, 2, ends, MPI_SUM);
    CHECK(!memcmp(inout, INTS(11, 20, 33, 44, 50, 66), sizeof inout));
    MPI_Type_free(&ends);
}

static MPI_Datatype particle;

static void append_digit_c(void *in, void *inout, MPI_Count *count, MPI_Datatype *type) {
    struct particle *a = in, *b = inout;
    CHECK(*type == particle);
    for (MPI_Count i = 0; i < *count; i++) b[i].id += 10 * a[i].id;
}

static void append_digit(void *in, void *inout, int *count, MPI_Datatype *type) {
    append_digit_c(in, inout, &(MPI_Count){*count}, type);
}

static void user_operations(void) {
    particle = particle_type();
    for (int large = 0; large < 2; large++) {
        struct particle in[2] = {{.id = 1}, {.id = 2}}, inout[2] = {{.id = 3}, {.id = 4}};
        MPI_Op op;
        int commutes;
        if (large) MPI_Op_create_c(append_digit_c, 7, &op);
        else MPI_Op_create(append_digit, 0, &op);
        MPI_Op_commutative(op, &commutes);
        CHECK_EQ(commutes, large);
        MPI_Reduce_local_c(in, inout, 2, particle, op);
        CHECK(inout[0].id == 13 && inout[1].id == 24);
        MPI_Op_free(&op);
        CHECK(op == MPI_OP_NULL);
    }
    MPI_Type_free(&particle);
}

static void add_by_size(void *in, void *inout, int *count, MPI_Datatype *type) {
    int size;
    MPI_Type_size(*type, &size);
    for (size_t i = 0; i < *count * size / sizeof(int); i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void handles_freed_while_in_use(void) {
    MPI_Datatype triple;
    MPI_Op op;
    MPI_Request request;
    int data[] = {1, 2, 3}, size;
    MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    MPI_Op_create(add_by_size, 1, &op);
    MPI_Allreduce_init(MPI_IN_PLACE, data, 1, triple, op, WORLD, MPI_INFO_NULL, &request);
    MPI_Datatype stale = triple;
    MPI_Type_free(&triple), MPI_Op_free(&op);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(data[0] == ranks && data[2] == 3 * ranks);
    MPI_Request_free(&request);
    errors_return();
    CHECK_CLASS(MPI_Type_size(stale, &size), MPI_ERR_TYPE);
}

RUN_CASES(CASE(predefined), CASE(pairs), CASE(predefined_on_a_derived_type), CASE(user_operations),
          CASE(handles_freed_while_in_use))
