/* external32, and representations that the program registers. */
#include "file/client.h"
#include "file/file.h"

#include <stddef.h>

struct record {
    char letter;
    long number;
    double weight;
};

static MPI_Datatype record_type(void) {
    MPI_Datatype type, types[] = {MPI_CHAR, MPI_LONG, MPI_DOUBLE};
    MPI_Aint offsets[] = {0, offsetof(struct record, number), offsetof(struct record, weight)};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, offsets, types, &type);
    return committed(type);
}

/* A long has four bytes there, so the view's holes shrink too. */
static void external32_views_scale(void) {
    MPI_Datatype column;
    MPI_Aint extent;
    MPI_Status status;
    MPI_File file = fresh(NAME);
    MPI_Type_create_subarray(1, &ranks, (int[]){1}, &rank, MPI_ORDER_C, MPI_LONG, &column);
    view(file, 0, MPI_LONG, column, "external32");
    MPI_File_get_type_extent(file, MPI_LONG, &extent);
    CHECK_EQ(extent, 4);
    for (enum form form = 0; form < FORMS; form++) {
        long data[] = {0x01020300 + rank, -1 - (int)form}, space[] = {7, 7, 7};
        write_by(form, file, 0, data, 2, MPI_LONG, &status);
        CHECK_EQ(count_of(&status, MPI_LONG), 2);
        settle(file);
        unsigned char(*all)[4] = contents(NAME, 8 * ranks);
        CHECK(!memcmp(all[rank], (unsigned char[]){1, 2, 3, rank}, 4));
        CHECK(!memcmp(all[ranks + rank], (unsigned char[]){255, 255, 255, 255 - form}, 4));
        read_by(form, file, 0, space, 3, MPI_LONG, &status);
        CHECK_EQ(count_of(&status, MPI_LONG), 2);
        CHECK(space[0] == data[0] && space[1] == data[1] && space[2] == 7);
        free(all);
    }
    CHECK_EQ(position_of(file), 3);
    MPI_File_close(&file);
}

/* More than is converted at a time, and then a file that ends within a record's last number. */
static void external32_records(void) {
    enum { COUNT = 20000, BYTES = 13 * COUNT };
    static struct record data[COUNT], space[COUNT];
    static char packed[BYTES];
    MPI_Datatype type = record_type();
    MPI_Aint position = 0;
    MPI_Status status;
    int elements;
    for (int i = 0; i < COUNT; i++) data[i].letter = i, data[i].number = -i, data[i].weight = i / 4.0;
    MPI_File file = fresh(NAME);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL);
    MPI_File_write_all(file, data, rank == 0 ? COUNT : 0, type, &status);
    MPI_Pack_external("external32", data, COUNT, type, packed, BYTES, &position);
    check_contents(NAME, packed, BYTES);
    MPI_File_set_size(file, BYTES - 1);
    MPI_File_read_at_all(file, 0, space, COUNT, type, &status);
    MPI_Get_elements(&status, type, &elements);
    CHECK_EQ(elements, 3 * COUNT - 1);
    data[COUNT - 1].weight = 0;
    CHECK(!memcmp(data, space, sizeof data));
    MPI_File_close(&file);
    MPI_Type_free(&type);
}

/* A collective write fails too, and strands no rank. */
static void external32_refuses_a_wide_long(void) {
    long value = rank == 0 ? 1L << 32 : 7;
    MPI_File file = fresh(NAME);
    MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, "external32", MPI_INFO_NULL);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_File_write_at(file, rank, &value, 1, MPI_LONG, MPI_STATUS_IGNORE),
                rank == 0 ? MPI_ERR_CONVERSION : MPI_SUCCESS);
    int code = MPI_File_write_at_all(file, rank, &value, 1, MPI_LONG, MPI_STATUS_IGNORE);
    if (rank == 0) CHECK_CLASS(code, MPI_ERR_CONVERSION);
    MPI_File_close(&file);
}

/* In "digits", an int is six decimal digits. In memory, every other int is skipped. */

static int calls;

static int six_bytes(MPI_Datatype type, MPI_Aint *extent, void *state) {
    CHECK(state == &calls);
    *extent = type == MPI_INT ? 6 : type == MPI_BYTE ? 1 : MPI_UNDEFINED;
    return MPI_SUCCESS;
}

static int to_digits(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    char text[16];
    calls++;
    for (int i = 0; i < count; i++) {
        if (sprintf(text, "%06d", ((int *)memory)[2 * (position + i)]) != 6) return MPI_ERR_OTHER;
        memcpy((char *)file + 6 * i, text, 6);
    }
    return MPI_SUCCESS;
}

static int from_digits(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    CHECK_EQ(extent, 8);
    for (int i = 0; i < count; i++) {
        char text[7] = "";
        ((int *)memory)[2 * (position + i)] = atoi(memcpy(text, (char *)file + 6 * i, 6));
    }
    return MPI_SUCCESS;
}

static void a_registered_representation(void) {
    MPI_Datatype column, memory = spaced(1, MPI_INT, 8);
    MPI_Aint extent;
    MPI_Status status;
    MPI_Request request;
    int data[] = {rank, -1, 500 + rank, -1}, space[] = {-1, -1, -1, -1, -1, -1}, too_long = rank ? 1 : 1234567;
    CHECK_EQ(MPI_Register_datarep("digits", from_digits, to_digits, six_bytes, &calls), MPI_SUCCESS);
    CHECK_CLASS(MPI_Register_datarep("digits", from_digits, to_digits, six_bytes, &calls), MPI_ERR_DUP_DATAREP);
    CHECK_CLASS(MPI_Register_datarep("native", from_digits, to_digits, six_bytes, &calls), MPI_ERR_DUP_DATAREP);
    MPI_File file = returning(fresh(NAME));
    MPI_Type_create_subarray(1, &ranks, (int[]){1}, &rank, MPI_ORDER_C, MPI_INT, &column);
    view(file, 0, MPI_INT, column, "digits");
    CHECK_EQ(MPI_File_write_all(file, data, 2, memory, &status), MPI_SUCCESS);
    CHECK(count_of(&status, MPI_INT) == 2 && calls == 1);
    char *all = contents(NAME, 12 * ranks);
    CHECK(!memcmp(all, "000000", 6) && !memcmp(all + 6 * ranks, "000500", 6));

    CHECK_CLASS(MPI_File_write_all(file, &too_long, rank == 0, memory, &status), MPI_ERR_CONVERSION);
    CHECK_CLASS(MPI_File_get_type_extent(file, MPI_FLOAT, &extent), MPI_ERR_CONVERSION);
    MPI_File_get_type_extent(file, MPI_INT, &extent);
    CHECK_EQ(extent, 6);
    MPI_File_iread_at_all(file, 0, space, 3, memory, &request);
    MPI_Type_free(&memory);
    MPI_Wait(&request, &status);
    CHECK_EQ(count_of(&status, MPI_INT), 2);
    CHECK(!memcmp(data, space, sizeof data) && space[4] == -1);
    MPI_File_close(&file);
    free(all);
}

static void no_conversion_functions(void) {
    MPI_Register_datarep_c("as is", MPI_CONVERSION_FN_NULL_C, MPI_CONVERSION_FN_NULL_C, six_bytes, &calls);
    MPI_File file = returning(fresh(NAME));
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "as is", MPI_INFO_NULL);
    MPI_File_write_all(file, "abc", 3, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK_CLASS(MPI_File_write(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_CONVERSION);
    check_contents(NAME, "abc", 3);
    MPI_File_close(&file);
}

RUN_CASES(CASE(external32_views_scale), CASE(external32_records), CASE(external32_refuses_a_wide_long),
          CASE(a_registered_representation),
          CASE(no_conversion_functions))
