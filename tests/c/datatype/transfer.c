/* Derived datatypes in messages between two ranks, packing, and counts. */
#include "types.h"

static void layouts_differ_on_each_side(void) {
    for (int n = 1; n < 200000; n = 7 * n + 2) {
        CONTEXT("%d blocks", n);
        MPI_Datatype type;
        MPI_Request request;
        int *data = (int *)new_blank(7 * n * sizeof(int));
        /* 3n ints: singly from every other place, then in threes into every seventh. */
        if (rank == 0) MPI_Type_vector(3 * n, 1, 2, MPI_INT, &type);
        else MPI_Type_vector(n, 3, 7, MPI_INT, &type);
        MPI_Type_commit(&type);
        for (int i = 0; rank == 0 && i < 3 * n; i++) data[2 * i] = i;
        if (rank == 0) MPI_Isend(data, 1, type, 1, 0, WORLD, &request);
        else MPI_Irecv(data, 1, type, 0, 0, WORLD, &request);
        MPI_Type_free(&type);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; rank == 1 && i < n; i++) {
            for (int j = 0; j < 3; j++) CHECK_EQ(data[7 * i + j], 3 * i + j);
            CHECK_BLANK(data + 7 * i + 3, 4 * sizeof(int));
        }
        free(data);
    }
}

static void absolute_addresses(void) {
    static double weight;
    int id = rank ? 0 : 7;
    MPI_Aint at[2];
    MPI_Datatype type;
    weight = rank ? 0 : 2.5;
    MPI_Get_address(&id, &at[0]);
    MPI_Get_address(&weight, &at[1]);
    CHECK_EQ(MPI_Aint_add(at[0], MPI_Aint_diff(at[1], at[0])), (MPI_Aint)&weight);
    MPI_Type_create_struct(2, INTS(1, 1), at, TYPES(MPI_INT, MPI_DOUBLE), &type);
    MPI_Type_commit(&type);
    if (rank == 0) MPI_Send(MPI_BOTTOM, 1, type, 1, 0, WORLD);
    else MPI_Recv(MPI_BOTTOM, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(id == 7 && weight == 2.5);
    MPI_Type_free(&type);
}

static void packed_messages_match_typed_ones(void) {
    MPI_Datatype type = particle_type();
    struct particle sent[2] = {{'a', {1, 2}, 3}, {'b', {4, 5}, 6}}, got[2];
    char packed[100];
    int position = 0, size;
    MPI_Count large_position = 0, large_size;
    MPI_Pack_size(2, type, WORLD, &size);
    MPI_Pack_size_c(2, type, WORLD, &large_size);
    CHECK(size == 42 && large_size == 42);
    memset(got, BLANK, sizeof got);
    if (rank == 0) {
        MPI_Pack(sent, 1, type, packed, size, &position, WORLD);
        MPI_Pack(sent + 1, 1, type, packed, size, &position, WORLD);
        MPI_Sendrecv(packed, position, MPI_PACKED, 1, 0, got, 2, type, 1, 0, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Sendrecv(sent, 2, type, 0, 0, packed, size, MPI_PACKED, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Unpack(packed, size, &position, got, 1, type, WORLD);
        large_position = position;
        MPI_Unpack_c(packed, size, &large_position, got + 1, 1, type, WORLD);
        CHECK_EQ(large_position, 42);
    }
    CHECK(got[0].kind == 'a' && got[0].id == 3 && got[1].position[1] == 5 && got[1].id == 6);
    CHECK_BLANK(&got[1].kind + 1, 7);
    MPI_Type_free(&type);
}

static void external32(void) {
    MPI_Datatype type = particle_type();
    enum { MANY = 5000 };
    static struct particle sent[MANY], got[MANY];
    unsigned char *bytes = new_blank(21 * MANY);
    MPI_Aint size, position = 0;
    for (int i = 0; i < MANY; i++) sent[i] = (struct particle){'k', {1.5, i}, 0x01020304 + i};
    MPI_Pack_external_size("external32", MANY, type, &size);
    CHECK_EQ(size, 21 * MANY);
    MPI_Pack_external("external32", sent, MANY, type, bytes, size, &position);
    CHECK_EQ(position, size);
    CHECK(!memcmp(bytes, "k\x3f\xf8\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\2\3\4", 21));
    CHECK_BLANK(bytes + size, GUARD_BYTES);
    position = 0;
    MPI_Unpack_external("external32", bytes, size, &position, got, MANY, type);
    for (int i = 0; i < MANY; i++) CHECK(got[i].position[1] == i && got[i].id == 0x01020304 + i);

    long narrowed[2] = {-2, 5}, widened[2];
    MPI_Count at = 0;
    MPI_Pack_external_c("external32", narrowed, 2, MPI_LONG, bytes, 8, &at);
    CHECK(at == 8 && !memcmp(bytes, "\xff\xff\xff\xfe\0\0\0\5", 8));
    at = 0;
    MPI_Unpack_external_c("external32", bytes, 8, &at, widened, 2, MPI_LONG);
    CHECK(at == 8 && widened[0] == -2 && widened[1] == 5);
    free(bytes);
    MPI_Type_free(&type);
}

static void partial_receives(void) {
    MPI_Datatype type = particle_type(), empty;
    struct particle particles[2] = {0};
    MPI_Status status;
    int elements;
    if (rank == 0) MPI_Send(particles, 21 + 9, MPI_PACKED, 1, 0, WORLD);
    else {
        MPI_Recv(particles, 2, type, 0, 0, WORLD, &status);
        CHECK_EQ(count_of(&status, type), MPI_UNDEFINED);
        MPI_Get_elements(&status, type, &elements);
        CHECK_EQ(elements, 6);
    }
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    MPI_Sendrecv(NULL, 3, empty, 1 - rank, 1, NULL, 3, empty, 1 - rank, 1, WORLD, &status);
    CHECK_EQ(count_of(&status, empty), 0);
    MPI_Type_free(&empty), MPI_Type_free(&type);
}

static void setting_elements(void) {
    MPI_Datatype triple;
    MPI_Status status = {0};
    MPI_Count large;
    int elements;
    MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    MPI_Status_set_elements(&status, MPI_INT, 7);
    MPI_Get_elements(&status, triple, &elements);
    CHECK(elements == 7 && count_of(&status, triple) == MPI_UNDEFINED && count_of(&status, MPI_BYTE) == 28);

    MPI_Status_set_elements_x(&status, MPI_INT, 6000000000);
    CHECK(count_of(&status, MPI_INT) == MPI_UNDEFINED && count_of(&status, triple) == 2000000000);
    MPI_Get_elements(&status, MPI_INT, &elements);
    CHECK_EQ(elements, MPI_UNDEFINED);
    MPI_Get_elements_x(&status, triple, &large);
    CHECK_EQ(large, 6000000000);
    MPI_Get_count_c(&status, MPI_BYTE, &large);
    CHECK_EQ(large, 24000000000);
    MPI_Type_free(&triple);
}

/* The count is of basic elements, not of whole items. */
static void setting_elements_of_a_derived_type(void) {
    MPI_Datatype type = particle_type();
    MPI_Status status = {0};
    MPI_Count elements;
    MPI_Status_set_elements_c(&status, type, 6);
    MPI_Get_elements_c(&status, type, &elements);
    CHECK(elements == 6 && count_of(&status, MPI_BYTE) == 30);
    MPI_Type_free(&type);
}

RUN_CASES(CASE(layouts_differ_on_each_side), CASE(absolute_addresses), CASE(packed_messages_match_typed_ones),
          CASE(external32), CASE(partial_receives), CASE(setting_elements),
          CASE(setting_elements_of_a_derived_type))
