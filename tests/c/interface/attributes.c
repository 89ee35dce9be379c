/* Attributes and names. */
#include "check.h"
#include <limits.h>

/* Values are letters, and each deletion is logged. */
static char deleted[16];
static int refusal;

static int next_letter(MPI_Comm comm, int key, void *state, void *in, void *out, int *keep) {
    *(char **)out = (char *)in + 1, *keep = 1;
    return *(char *)in == 'y' ? MPI_ERR_QUOTA : MPI_SUCCESS;
}

static int log_deletion(MPI_Comm comm, int key, void *value, void *state) {
    int size = 0;
    MPI_Comm_size(comm, &size);
    CHECK(size > 0 && state == deleted);
    if (!refusal) deleted[strlen(deleted)] = *(char *)value;
    return refusal;
}

static int new_key(MPI_Comm_copy_attr_function *copy) {
    int key;
    MPI_Comm_create_keyval(copy, log_deletion, &key, deleted);
    memset(deleted, 0, sizeof deleted);
    return key;
}

static char letter(MPI_Comm comm, int key) {
    char *value = "-";
    int flag = -1;
    MPI_Comm_get_attr(comm, key, &value, &flag);
    CHECK_EQ(flag, *value != '-');
    return *value;
}

static void copied_by_their_callbacks_and_deleted_last_first(void) {
    int keys[] = {new_key(next_letter), new_key(MPI_COMM_DUP_FN), new_key(MPI_COMM_NULL_COPY_FN)};
    MPI_Comm first, second;
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, keys[0], "ab");
    MPI_Comm_set_attr(first, keys[1], "c");
    MPI_Comm_set_attr(first, keys[2], "d");
    MPI_Comm_dup(first, &second);
    CHECK(letter(second, keys[0]) == 'b' && letter(second, keys[1]) == 'c' && letter(second, keys[2]) == '-');
    for (int i = 0; i < LENGTH(keys); i++) MPI_Comm_free_keyval(&keys[i]);
    CHECK_EQ(keys[0], MPI_KEYVAL_INVALID);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
    CHECK_TEXT(deleted, "dcacb");
}

static void replacing_deletes(void) {
    int key = new_key(MPI_COMM_DUP_FN);
    MPI_Comm_set_attr(WORLD, key, "a");
    MPI_Comm_set_attr(WORLD, key, "b");
    CHECK_EQ(letter(WORLD, key), 'b');
    MPI_Comm_delete_attr(WORLD, key);
    CHECK_EQ(letter(WORLD, key), '-');
    CHECK_TEXT(deleted, "ab");
    MPI_Comm_free_keyval(&key);
}

static void a_failed_callback_fails_the_call(void) {
    int keys[] = {new_key(MPI_COMM_DUP_FN), new_key(next_letter)};
    MPI_Comm comm, copy;
    errors_return();
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_attr(comm, keys[0], "x");
    MPI_Comm_set_attr(comm, keys[1], "yz");
    CHECK_CLASS(MPI_Comm_dup(comm, &copy), MPI_ERR_QUOTA);
    CHECK_TEXT(deleted, "x");
    refusal = MPI_ERR_IO;
    CHECK_CLASS(MPI_Comm_free(&comm), MPI_ERR_IO);
    CHECK_EQ(letter(comm, keys[1]), 'y');
    refusal = MPI_SUCCESS;
    CHECK_EQ(MPI_Comm_free(&comm), MPI_SUCCESS);
    CHECK_TEXT(deleted, "xyx");
    for (int i = 0; i < LENGTH(keys); i++) MPI_Comm_free_keyval(&keys[i]);
}

static void keys_belong_to_one_kind_of_object(void) {
    int key, flag = 0;
    void *value = NULL;
    MPI_Datatype copy;
    errors_return();
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    CHECK_CLASS(MPI_Comm_set_attr(WORLD, key, NULL), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Comm_get_attr(WORLD, MPI_KEYVAL_INVALID, &value, &flag), MPI_ERR_KEYVAL);
    MPI_Type_set_attr(MPI_INT, key, &flag);
    MPI_Type_dup(MPI_INT, &copy);
    MPI_Type_get_attr(copy, key, &value, &flag);
    CHECK(flag && value == &flag);
    MPI_Type_free(&copy);
    MPI_Type_free_keyval(&key);
}

static int predefined(int key) {
    int *value, flag = 0;
    MPI_Comm_get_attr(WORLD, key, &value, &flag);
    CHECK(flag);
    return *value;
}

static void predefined_attributes(void) {
    int class;
    CHECK_EQ(predefined(MPI_TAG_UB), INT_MAX);
    CHECK_EQ(predefined(MPI_IO), MPI_ANY_SOURCE);
    CHECK_EQ(predefined(MPI_HOST), MPI_PROC_NULL);
    CHECK_EQ(predefined(MPI_APPNUM), 0);
    CHECK(predefined(MPI_UNIVERSE_SIZE) >= ranks);
    MPI_Add_error_class(&class);
    CHECK_EQ(predefined(MPI_LASTUSEDCODE), class);
    MPI_Remove_error_class(class);
    CHECK_EQ(predefined(MPI_LASTUSEDCODE), MPI_ERR_LASTCODE);
}

static void names(void) {
    char name[MPI_MAX_OBJECT_NAME], long_name[2 * MPI_MAX_OBJECT_NAME] = {0};
    int length;
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK_TEXT(name, "MPI_COMM_WORLD");
    MPI_Type_get_name(MPI_DATATYPE_NULL, name, &length);
    CHECK_TEXT(name, "MPI_DATATYPE_NULL");
    MPI_Comm_set_name(MPI_COMM_SELF, " caf\xe9  ");
    MPI_Comm_get_name(MPI_COMM_SELF, name, &length);
    CHECK_TEXT(name, " caf\xe9");
    MPI_Comm_set_name(MPI_COMM_SELF, memset(long_name, 'n', sizeof long_name - 1));
    MPI_Comm_get_name(MPI_COMM_SELF, name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && strlen(name) == length);
}

static int communicate_at_the_end(MPI_Comm comm, int key, void *value, void *state) {
    int finalized = -1;
    MPI_Finalized(&finalized);
    CHECK(!finalized && MPI_Barrier(WORLD) == MPI_SUCCESS);
    if (rank == 0) printf("%s", (char *)value);
    return MPI_SUCCESS;
}

static void finalize_deletes_those_of_comm_self(void) {
    char *values[] = {"first\n", "last "};
    for (int i = 0, key; i < LENGTH(values); i++) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, communicate_at_the_end, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, values[i]);
        MPI_Comm_free_keyval(&key);
    }
}

RUN_CASES(CASE(copied_by_their_callbacks_and_deleted_last_first), CASE(replacing_deletes),
          CASE(a_failed_callback_fails_the_call), CASE(keys_belong_to_one_kind_of_object),
          CASE(predefined_attributes), CASE(names), CASE(finalize_deletes_those_of_comm_self))
