/* Each constructor, in both forms: what it selects, its bounds, and how it decodes. */
#include "types.h"

struct expected {
    int combiner;
    /* The lists of MPI_Type_get_contents, and the indices that one item selects from an array of ints. */
    const char *integers, *addresses, *large_counts, *selected;
    long lb, extent;
};

#define SPELL(text, array, count)                                                              \
    for (int i_ = (text[0] = 0); i_ < (count); i_++)                                           \
        snprintf(text + strlen(text), sizeof text - strlen(text), i_ ? " %ld" : "%ld", (long)array[i_])

static void verify(MPI_Datatype type, struct expected want) {
    int combiner, integers[32], size;
    MPI_Count ni, na, nc, nt, counts[32];
    MPI_Aint addresses[32];
    MPI_Datatype types[4];
    char text[256];
    CONTEXT("combiner %d, large counts \"%s\"", want.combiner, want.large_counts);

    MPI_Type_get_envelope_c(type, &ni, &na, &nc, &nt, &combiner);
    CHECK_EQ(combiner, want.combiner);
    CHECK_EQ(nt, combiner == MPI_COMBINER_STRUCT ? 2 : 1);
    MPI_Type_get_contents_c(type, ni, na, nc, nt, integers, addresses, counts, types);
    SPELL(text, integers, ni);
    CHECK_TEXT(text, want.integers);
    SPELL(text, addresses, na);
    CHECK_TEXT(text, want.addresses);
    SPELL(text, counts, nc);
    CHECK_TEXT(text, want.large_counts);
    CHECK(types[0] == MPI_INT);

    int source[64], packed[64], position = 0;
    for (int i = 0; i < 64; i++) source[i] = i - 16;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &size);
    MPI_Pack(source + 16, 1, type, packed, sizeof packed, &position, WORLD);
    SPELL(text, packed, position / 4);
    CHECK_TEXT(text, want.selected);
    CHECK_EQ(size, position);
    CHECK_BOUNDS(type, position, want.lb, want.extent);
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
}

#define VERIFY(combiner, ...) verify(t, (struct expected){MPI_COMBINER_##combiner, __VA_ARGS__})

static void regular(void) {
    MPI_Datatype t;
    MPI_Type_dup(MPI_INT, &t);
    VERIFY(DUP, "", "", "", "0", 0, 4);
    MPI_Type_contiguous(3, MPI_INT, &t);
    VERIFY(CONTIGUOUS, "3", "", "", "0 1 2", 0, 12);
    MPI_Type_contiguous_c(3, MPI_INT, &t);
    VERIFY(CONTIGUOUS, "", "", "3", "0 1 2", 0, 12);
    MPI_Type_vector(3, 2, -4, MPI_INT, &t);
    VERIFY(VECTOR, "3 2 -4", "", "", "0 1 -4 -3 -8 -7", -32, 40);
    MPI_Type_vector_c(2, 1, 3, MPI_INT, &t);
    VERIFY(VECTOR, "", "", "2 1 3", "0 3", 0, 16);
    MPI_Type_create_hvector(2, 2, 20, MPI_INT, &t);
    VERIFY(HVECTOR, "2 2", "20", "", "0 1 5 6", 0, 28);
    MPI_Type_create_hvector_c(2, 2, 20, MPI_INT, &t);
    VERIFY(HVECTOR, "", "", "2 2 20", "0 1 5 6", 0, 28);
    MPI_Type_create_resized(MPI_INT, -4, 9, &t);
    VERIFY(RESIZED, "", "-4 9", "", "0", -4, 9);
    MPI_Type_create_resized_c(MPI_INT, -4, 9, &t);
    VERIFY(RESIZED, "", "", "-4 9", "0", -4, 9);
}

static void listed(void) {
    MPI_Datatype t;
    MPI_Type_indexed(3, INTS(2, 0, 1), INTS(4, 9, 1), MPI_INT, &t);
    VERIFY(INDEXED, "3 2 0 1 4 9 1", "", "", "4 5 1", 4, 20);
    MPI_Type_indexed_c(2, COUNTS(2, 1), COUNTS(4, 1), MPI_INT, &t);
    VERIFY(INDEXED, "", "", "2 2 1 4 1", "4 5 1", 4, 20);
    MPI_Type_create_hindexed(2, INTS(2, 1), AINTS(16, -4), MPI_INT, &t);
    VERIFY(HINDEXED, "2 2 1", "16 -4", "", "4 5 -1", -4, 28);
    MPI_Type_create_hindexed_c(2, COUNTS(2, 1), COUNTS(16, -4), MPI_INT, &t);
    VERIFY(HINDEXED, "", "", "2 2 1 16 -4", "4 5 -1", -4, 28);
    MPI_Type_create_indexed_block(3, 2, INTS(6, 0, 2), MPI_INT, &t);
    VERIFY(INDEXED_BLOCK, "3 2 6 0 2", "", "", "6 7 0 1 2 3", 0, 32);
    MPI_Type_create_indexed_block_c(2, 1, COUNTS(6, 2), MPI_INT, &t);
    VERIFY(INDEXED_BLOCK, "", "", "2 1 6 2", "6 2", 8, 20);
    MPI_Type_create_hindexed_block(2, 2, AINTS(24, 0), MPI_INT, &t);
    VERIFY(HINDEXED_BLOCK, "2 2", "24 0", "", "6 7 0 1", 0, 32);
    MPI_Type_create_hindexed_block_c(2, 2, COUNTS(24, 0), MPI_INT, &t);
    VERIFY(HINDEXED_BLOCK, "", "", "2 2 24 0", "6 7 0 1", 0, 32);
    MPI_Type_create_struct(2, INTS(1, 1), AINTS(20, 4), TYPES(MPI_INT, MPI_2INT), &t);
    VERIFY(STRUCT, "2 1 1", "20 4", "", "5 1 2", 4, 20);
    MPI_Type_create_struct_c(2, COUNTS(1, 1), COUNTS(20, 4), TYPES(MPI_INT, MPI_2INT), &t);
    VERIFY(STRUCT, "", "", "2 1 1 20 4", "5 1 2", 4, 20);
    MPI_Type_indexed(0, NULL, NULL, MPI_INT, &t);
    VERIFY(INDEXED, "0", "", "", "", 0, 0);
}

static void arrays(void) {
    MPI_Datatype t;
    char integers[100];
    MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 2), INTS(1, 1), MPI_ORDER_C, MPI_INT, &t);
    sprintf(integers, "2 3 4 2 2 1 1 %d", MPI_ORDER_C);
    VERIFY(SUBARRAY, integers, "", "", "5 6 9 10", 0, 48);
    MPI_Type_create_subarray_c(2, COUNTS(3, 4), COUNTS(2, 2), COUNTS(1, 1), MPI_ORDER_FORTRAN, MPI_INT, &t);
    sprintf(integers, "2 %d", MPI_ORDER_FORTRAN);
    VERIFY(SUBARRAY, integers, "", "3 4 2 2 1 1", "4 5 7 8", 0, 48);

    int how[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}, dargs[] = {MPI_DISTRIBUTE_DFLT_DARG, 2};
    MPI_Type_create_darray(4, 2, 2, INTS(4, 5), how, dargs, INTS(2, 2), MPI_ORDER_C, MPI_INT, &t);
    sprintf(integers, "4 2 2 4 5 %d %d %d 2 2 2 %d", how[0], how[1], dargs[0], MPI_ORDER_C);
    VERIFY(DARRAY, integers, "", "", "10 11 14 15 16 19", 0, 80);
    MPI_Type_create_darray_c(4, 1, 2, COUNTS(4, 5), how, dargs, INTS(2, 2), MPI_ORDER_FORTRAN, MPI_INT, &t);
    sprintf(integers, "4 1 2 %d %d %d 2 2 2 %d", how[0], how[1], dargs[0], MPI_ORDER_FORTRAN);
    VERIFY(DARRAY, integers, "", "4 5", "8 9 12 13", 0, 80);
}

static void padding_and_sticky_bounds(void) {
    MPI_Datatype particle = particle_type(), resized, outer;
    MPI_Aint lb, extent;
    CHECK_BOUNDS(particle, 21, 0, sizeof(struct particle));
    MPI_Type_get_true_extent(particle, &lb, &extent);
    CHECK(lb == 0 && extent == offsetof(struct particle, id) + sizeof(int));
    CHECK_BOUNDS(MPI_DOUBLE_INT, 12, 0, 16);

    MPI_Type_create_resized(MPI_INT, -3, 9, &resized);
    MPI_Type_contiguous(2, resized, &outer);
    CHECK_BOUNDS(outer, 8, -3, 18);
    MPI_Type_free(&outer), MPI_Type_free(&resized), MPI_Type_free(&particle);
}

static void contents_outlive_their_handles(void) {
    MPI_Datatype inner, outer, found;
    int count, ni, na, nt, combiner;
    MPI_Type_vector(2, 1, 3, MPI_INT, &inner);
    MPI_Type_contiguous(5, inner, &outer);
    MPI_Type_free(&inner);
    MPI_Type_get_contents(outer, 1, 0, 1, &count, NULL, &found);
    MPI_Type_free(&outer);
    CHECK_EQ(count, 5);
    verify(found, (struct expected){MPI_COMBINER_VECTOR, "2 1 3", "", "", "0 3", 0, 16});
    MPI_Type_get_envelope(MPI_2INT, &ni, &na, &nt, &combiner);
    CHECK(ni == 0 && na == 0 && nt == 0 && combiner == MPI_COMBINER_NAMED);
}

static void sizes_beyond_an_int(void) {
    MPI_Datatype huge;
    MPI_Count size, lb, extent;
    int small;
    MPI_Type_vector(1000000000, 1, 2, MPI_DOUBLE, &huge);
    MPI_Type_size(huge, &small);
    CHECK_EQ(small, MPI_UNDEFINED);
    MPI_Type_size_x(huge, &size);
    CHECK_EQ(size, 8000000000);
    MPI_Type_get_extent_x(huge, &lb, &extent);
    CHECK(lb == 0 && extent == 15999999992);
    MPI_Type_get_true_extent_c(huge, &lb, &extent);
    CHECK(lb == 0 && extent == 15999999992);
    MPI_Type_free(&huge);
}

static void fortran_and_pair_types(void) {
    MPI_Datatype type, again, outer;
    int arguments[2], ni, na, nt, combiner;
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &type);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    CHECK(type == again);
    CHECK_BOUNDS(type, 8, 0, 8);
    MPI_Type_get_envelope(type, &ni, &na, &nt, &combiner);
    CHECK(ni == 2 && na == 0 && nt == 0 && combiner == MPI_COMBINER_F90_REAL);
    MPI_Type_get_contents(type, 2, 0, 0, arguments, NULL, NULL);
    CHECK(arguments[0] == 10 && arguments[1] == MPI_UNDEFINED);
    MPI_Type_contiguous(2, type, &outer);
    MPI_Type_get_contents(outer, 1, 0, 1, arguments, NULL, &again);
    CHECK(type == again);
    MPI_Type_free(&outer);

    MPI_Type_create_f90_complex(6, 30, &type);
    CHECK_BOUNDS(type, 8, 0, 8);
    MPI_Type_create_f90_integer(4, &type);
    CHECK_BOUNDS(type, 2, 0, 2);
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type);
    CHECK_BOUNDS(type, 16, 0, 16);

    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK(type == MPI_DOUBLE_INT);
    MPI_Type_get_value_index(MPI_BYTE, MPI_DOUBLE, &type);
    CHECK(type == MPI_DATATYPE_NULL);
}

static void names(void) {
    char name[MPI_MAX_OBJECT_NAME], long_name[2 * MPI_MAX_OBJECT_NAME] = {0};
    int length;
    MPI_Datatype type = particle_type(), copy;
    MPI_Type_get_name(MPI_UNSIGNED_LONG, name, &length);
    CHECK_TEXT(name, "MPI_UNSIGNED_LONG");
    CHECK_EQ(length, 17);
    MPI_Type_set_name(MPI_UNSIGNED_LONG, "word");
    MPI_Type_get_name(MPI_UNSIGNED_LONG, name, &length);
    CHECK_TEXT(name, "word");

    MPI_Type_set_name(type, memset(long_name, 'x', sizeof long_name - 1));
    MPI_Type_get_name(type, name, &length);
    CHECK_EQ(length, MPI_MAX_OBJECT_NAME - 1);
    MPI_Type_dup(type, &copy);
    MPI_Type_get_name(copy, name, &length);
    CHECK(length == 0 && name[0] == 0);
    MPI_Type_free(&copy), MPI_Type_free(&type);
}

static int add_one(MPI_Datatype type, int key, void *deleted, void *in, void *out, int *keep) {
    (void)type, (void)key, (void)deleted;
    *(void **)out = (char *)in + 1;
    *keep = 1;
    return MPI_SUCCESS;
}

static int note_deletion(MPI_Datatype type, int key, void *value, void *deleted) {
    int size;
    (void)key;
    MPI_Type_size(type, &size);
    CHECK_EQ(size, 21);
    *(long *)deleted += (long)value;
    return MPI_SUCCESS;
}

static void attributes(void) {
    MPI_Datatype type = particle_type(), copy;
    long deleted = 0;
    int key, plain, found;
    void *value;
    MPI_Type_create_keyval(add_one, note_deletion, &key, &deleted);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &plain, NULL);
    MPI_Type_set_attr(type, key, (void *)1);
    MPI_Type_set_attr(type, key, (void *)10);
    MPI_Type_set_attr(type, plain, (void *)5);
    CHECK_EQ(deleted, 1);
    MPI_Type_dup(type, &copy);
    MPI_Type_get_attr(copy, key, &value, &found);
    CHECK(found && value == (void *)11);
    MPI_Type_get_attr(copy, plain, &value, &found);
    CHECK(!found);
    MPI_Type_delete_attr(type, key);
    CHECK_EQ(deleted, 11);
    MPI_Type_free_keyval(&key);
    CHECK_EQ(key, MPI_KEYVAL_INVALID);
    MPI_Type_free(&copy), MPI_Type_free(&type);
    CHECK_EQ(deleted, 22);

    MPI_Type_set_attr(MPI_INT, plain, (void *)7);
    MPI_Type_get_attr(MPI_INT, plain, &value, &found);
    CHECK(found && value == (void *)7);
    MPI_Type_free_keyval(&plain);
}

RUN_CASES(CASE(regular), CASE(listed), CASE(arrays), CASE(padding_and_sticky_bounds),
          CASE(contents_outlive_their_handles), CASE(sizes_beyond_an_int), CASE(fortran_and_pair_types),
          CASE(names), CASE(attributes))
